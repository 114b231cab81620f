/* A stretch of the stream that becomes one file, or one set of pushed profiles. */
#pragma once

#include "common/clock.h"
#include "stream/event.h"

struct window {
	struct stream_info info; /* its anchor is the window's start */
	uint64_t end_time;
};

/* Each window reads the wall clock afresh, since over months it is set and steered. */
static inline void window_start(struct window *window, uint64_t time, uint64_t length)
{
	bool is_on_schedule = time >= window->end_time && time - window->end_time < length / 2;

	window->info.anchor_time = time;
	window->info.anchor_wall_time = clock_read(CLOCK_REALTIME) - (clock_now() - time);
	window->end_time = (is_on_schedule ? window->end_time : time) + length;
}
