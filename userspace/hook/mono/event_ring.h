/*
 * Carries events from Mono's threads to the hook's own. Adding one takes no lock, allocates nothing
 * and never waits, so it is safe while the world is stopped. A full ring drops and counts.
 */
#pragma once

#include "common/buffer.h"
#include "formats/jit/mono_events_format.h"

/* Empties the ring. A forked child must call this too. */
bool event_ring_reset(void);

/* Fills in the record's size, and its thread and time if they are 0. `name` may be NULL. */
void event_ring_add(struct mono_record record, const char *name, const void *detail);
/* Wakes the reader as an event would. */
void event_ring_wake(void);

/* The rest are for one reader at a time. */

/* Moves the finished records to `out`. */
void event_ring_drain(struct buffer *out);
uint64_t event_ring_dropped(void);
/* Returns at `deadline`, or earlier once there is a batch of events to drain. */
void event_ring_wait(uint64_t deadline);
