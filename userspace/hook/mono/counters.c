#include "hook/mono/counters.h"

#include "formats/mlpd/format.h"
#include "hook/mono/event_ring.h"
#include "hook/mono/mono_api.h"
#include "stream/event.h"

#define MAX_MONO_COUNTERS 1024

struct reading {
	size_t index; /* Mono lists its counters in a fixed order, with new ones last */
	bool reports_all;
};

static uint64_t last_values[MAX_MONO_COUNTERS];

static int32_t report_counter(MonoCounter *counter, void *context)
{
	struct reading *reading = context;
	uint32_t type = mono.counter_get_type(counter);
	uint32_t flags = type | mono.counter_get_section(counter) | mono.counter_get_unit(counter) |
			 mono.counter_get_variance(counter);
	struct mono_record record = { .type = MONO_RECORD_RUNTIME,
				      .kind = RUNTIME_COUNTER,
				      .detail_size = sizeof(flags) };
	uint64_t *last = &last_values[reading->index++];

	if (type != MLPD_COUNTER_STRING)
		mono.counters_sample(counter, &record.value, sizeof(record.value));
	if (type == MLPD_COUNTER_INT)
		record.value = (int64_t)(int32_t)record.value;
	if (record.value != *last || (record.value && reading->reports_all))
		event_ring_add(record, mono.counter_get_name(counter), &flags);
	*last = record.value;
	return reading->index < MAX_MONO_COUNTERS;
}

void report_counters(bool reports_all)
{
	mono.counters_foreach(report_counter, &(struct reading){ 0, reports_all });
}
