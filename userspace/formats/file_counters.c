#include "formats/file_counters.h"

void file_counters_init(struct file_counters *counters)
{
	*counters = (struct file_counters){};
	counters_of_kind(COUNTER_ALLOCATION, FILE_ALLOCATIONS, &counters->all[FILE_ALLOCATIONS]);
	counters_of_kind(COUNTER_LOCK, FILE_LOCKS, &counters->all[FILE_LOCKS]);
	counters_of_kind(COUNTER_EXCEPTION, FILE_EXCEPTIONS, &counters->all[FILE_EXCEPTIONS]);
}

uint32_t file_counters_settle(struct file_counters *counters, const struct counter_info *samples)
{
	uint32_t count = 1;

	counters->used[FILE_SAMPLES] = *samples;
	for (size_t i = FILE_ALLOCATIONS; i < FILE_COUNTER_COUNT; i++) {
		counters->places[i] = count;
		if (counters->is_used[i])
			count += counters_of_kind(counters->all[i].kind, count,
						  &counters->used[count]);
	}
	return count;
}

void file_counters_weigh(const struct file_counters *counters, enum file_counter counter,
			 const uint64_t periods[MAX_COUNTERS_OF_KIND], struct sample *sample)
{
	sample->counter = counters->places[counter];
	sample->period = periods[0];
	if (counter == FILE_ALLOCATIONS) {
		sample->group_periods = periods;
		sample->group_size = MAX_COUNTERS_OF_KIND;
	}
}
