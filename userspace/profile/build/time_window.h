/* Applies a filter's --time, --since and --until to a sample that covers a stretch of time. */
#pragma once

#include "profile/build/filter.h"

/*
 * Leaves the sample the part of its `duration` that the filter allows, and moves it to the end of
 * that part. False if there is none.
 */
bool time_window_cut(const struct filter *filter, const struct stream_info *info, uint64_t duration,
		     struct event *event);
