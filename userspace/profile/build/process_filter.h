/*
 * A stage that leaves out the runtime events and notices of processes that a filter does not
 * choose. A process is chosen once one of its samples passes filter_allows_task(), at whatever
 * time.
 *
 * Only samples say which cgroup and labels a process has, and its events may come first. Those are
 * held until it is chosen, so they may be passed on late. Samples all pass.
 */
#pragma once

#include "profile/build/filter.h"

/* Past this, the events of processes that have been sampled and not chosen are let go. */
#define MAX_HELD_EVENTS_SIZE (32 << 20)

/* It borrows the filter. */
struct error *process_filter_create(const struct filter *filter, struct sink *next,
				    struct sink **out);
