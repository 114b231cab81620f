#include "formats/file_counters.h"

void file_counters_init(struct file_counters *counters)
{
	*counters = (struct file_counters){ {
		[FILE_CPU_SAMPLES] = { "cpu-samples",
				       { .type = PERF_TYPE_RAW, .sample_period = 1 } },
		[FILE_CALL_TIME] = { "call-time", .kind = COUNTER_WALL_CLOCK,
				     .unit = UNIT_NANOSECONDS },
		[FILE_OFF_CPU] = { "offcpu-time", .kind = COUNTER_OFF_CPU,
				   .unit = UNIT_NANOSECONDS },
	} };
	counters_of_kind(COUNTER_ALLOCATION, FILE_ALLOCATIONS, &counters->all[FILE_ALLOCATIONS]);
	counters_of_kind(COUNTER_LOCK, FILE_LOCKS, &counters->all[FILE_LOCKS]);
	counters_of_kind(COUNTER_EXCEPTION, FILE_EXCEPTIONS, &counters->all[FILE_EXCEPTIONS]);
}

uint32_t file_counters_settle(struct file_counters *counters, const struct counter_info *samples)
{
	uint32_t count = 0;

	counters->used[0] = counters->all[FILE_SAMPLES] = *samples;
	for (size_t i = 0; i < FILE_COUNTER_COUNT; i++) {
		size_t leader = i == FILE_ALLOCATIONS + 1 ? FILE_ALLOCATIONS : i;

		counters->places[i] = count;
		if (!counters->is_used[leader])
			continue;
		counters->used[count] = counters->all[i];
		counters->used[count++].leader = counters->places[leader];
	}
	return count ?: 1;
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
