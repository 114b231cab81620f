#include "profile/build/time_window.h"

/* The first range that has time after `start`. They may overlap, and come in any order. */
static struct interval next_range(const interval_vector *ranges, uint64_t start)
{
	struct interval next = { ranges->count ? UINT64_MAX : 0, UINT64_MAX };

	vector_for_each(range, ranges) {
		if (range->last > start && range->first < next.first)
			next = *range;
	}
	return next;
}

bool time_window_cut(const struct filter *filter, const struct stream_info *info, uint64_t duration,
		     struct event *event)
{
	uint64_t wall_end = event->time - info->anchor_time + info->anchor_wall_time;
	uint64_t after_until = filter->until ? wall_end - min_u64(wall_end, filter->until) : 0;
	uint64_t after_since =
		filter->since ? wall_end - min_u64(wall_end, filter->since) : duration;
	uint64_t start = event->time - min_u64(duration, after_since);
	uint64_t end = event->time - min_u64(duration, after_until);
	uint64_t kept = 0;
	uint64_t kept_end = 0;

	for (struct interval range; start < end; start = range.last) {
		range = next_range(&filter->times, start);
		if (range.first >= end)
			break;
		kept_end = min_u64(range.last, end);
		kept += kept_end - min_u64(max_u64(range.first, start), kept_end);
	}
	if (kept && kept < duration) {
		event->sample.period = kept;
		event->time = kept_end;
	}
	return kept;
}
