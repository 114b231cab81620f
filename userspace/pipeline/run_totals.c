#include "pipeline/run_totals.h"

#include <inttypes.h>

#include "common/text.h"
#include "stream/counter.h"

struct run_totals {
	struct sink sink;
	uint32_t count;
	char names[MAX_COUNTERS][128];
	enum counter_role roles[MAX_COUNTERS];
	enum counter_unit units[MAX_COUNTERS];
	uint64_t sampled[MAX_COUNTERS];
	/* Known for groups. It includes what each thread did after its last sample. */
	uint64_t counted[MAX_COUNTERS];
};

static struct error *totals_begin(struct sink *sink, const struct stream_info *info)
{
	struct run_totals *totals = container_of(sink, struct run_totals, sink);

	totals->count = min_u64(info->counter_count, MAX_COUNTERS);
	for (uint32_t i = 0; i < totals->count; i++) {
		snprintf(totals->names[i], sizeof(totals->names[i]), "%s", info->counters[i].name);
		totals->roles[i] = info->counters[i].role;
		totals->units[i] = info->counters[i].unit;
	}
	return NULL;
}

static struct error *totals_consume(struct sink *sink, struct event *event)
{
	struct run_totals *totals = container_of(sink, struct run_totals, sink);

	const struct sample *sample = &event->sample;

	for (uint32_t i = 0; event->kind == EVENT_SAMPLE && i < (sample->group_size ?: 1) &&
			     sample->counter + i < totals->count;
	     i++)
		totals->sampled[sample->counter + i] +=
			i ? sample->group_periods[i] : sample->period;
	if (event->kind == EVENT_TALLY && event->tally.kind == TALLY_COUNTED &&
	    event->tally.counter < totals->count)
		totals->counted[event->tally.counter] += event->tally.amount;
	return sink_consume(sink->next, event);
}

static void totals_destroy(struct sink *sink)
{
	free(container_of(sink, struct run_totals, sink));
}

struct error *run_totals_create(struct sink *next, struct sink **out)
{
	static const struct sink_operations operations = {
		.begin = totals_begin,
		.consume = totals_consume,
		.destroy = totals_destroy,
	};
	struct run_totals *totals = calloc(1, sizeof(*totals));

	TRY_ALLOC(totals);
	totals->sink = (struct sink){ &operations, next };
	*out = &totals->sink;
	return NULL;
}

static uint64_t total_of(const struct run_totals *totals, uint32_t counter)
{
	return totals->counted[counter] ?: totals->sampled[counter];
}

void run_totals_describe(const struct sink *stage, struct buffer *out)
{
	const struct run_totals *totals = container_of(stage, struct run_totals, sink);
	struct ratio ratios[MAX_RATIOS];
	size_t ratio_count = counter_ratios(totals->roles, totals->count, ratios);

	for (uint32_t i = 0; i < totals->count && totals->count > 1; i++) {
		buffer_printf(out, "%18" PRIu64 " %s", total_of(totals, i),
			      totals->units[i] == UNIT_NANOSECONDS ? "ns of "
			      : totals->units[i] == UNIT_BYTES     ? "bytes of "
								   : "");
		text_append_printable(out, totals->names[i]);
		if (!totals->counted[i] && totals->sampled[i])
			buffer_printf(out, " (from samples)");
		for (const struct ratio *ratio = ratios; ratio < ratios + ratio_count; ratio++) {
			double value = ratio_value(ratio, total_of(totals, i),
						   total_of(totals, ratio->denominator));

			if (ratio->numerator == i && value >= 0)
				buffer_printf(out, ", %.2f%s", value, ratio->label);
		}
		buffer_printf(out, "\n");
	}
}
