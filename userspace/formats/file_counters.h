/*
 * The counters of a runtime's own file, which do not show until all of it has been read: its
 * samples, and whichever of the other kinds it holds.
 */
#pragma once

#include "stream/event.h"

/* Places in `all`. */
enum file_counter {
	FILE_SAMPLES,
	FILE_CPU_SAMPLES,
	FILE_CALL_TIME, /* from the entries and exits of methods */
	FILE_OFF_CPU,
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
/* Fills in `used`, and returns how many it holds. An empty file has just `samples`. */
uint32_t file_counters_settle(struct file_counters *counters, const struct counter_info *samples);
/* Sets a sample's counter and periods, which it borrows. */
void file_counters_weigh(const struct file_counters *counters, enum file_counter counter,
			 const uint64_t periods[MAX_COUNTERS_OF_KIND], struct sample *sample);
