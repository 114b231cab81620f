/*
 * The counters of a runtime's own file, which do not show until all of it has been read: its
 * samples, and whichever of allocations, locks and exceptions it holds.
 */
#pragma once

#include "stream/event.h"

/* Places in `all`. */
enum file_counter {
	FILE_SAMPLES,
	FILE_ALLOCATIONS,
	FILE_LOCKS = FILE_ALLOCATIONS + MAX_COUNTERS_OF_KIND,
	FILE_EXCEPTIONS,
	FILE_COUNTER_COUNT,
};

struct file_counters {
	struct counter_info all[FILE_COUNTER_COUNT];
	bool is_used[FILE_COUNTER_COUNT]; /* the reader sets these */
	struct counter_info used[FILE_COUNTER_COUNT];
	uint32_t places[FILE_COUNTER_COUNT]; /* in `used` */
};

void file_counters_init(struct file_counters *counters);
/* Fills in `used`, which always starts with `samples`, and returns how many it holds. */
uint32_t file_counters_settle(struct file_counters *counters, const struct counter_info *samples);
/* Sets a sample's counter and periods, which it borrows. */
void file_counters_weigh(const struct file_counters *counters, enum file_counter counter,
			 const uint64_t periods[MAX_COUNTERS_OF_KIND], struct sample *sample);
