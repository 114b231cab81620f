#include "sampler/counter_totals.h"

#include <string.h>

/* Reading two times at slightly different moments must not look like multiplexing. */
#define FULL_TIME 0.98

static bool uses_pmu(const struct perf_event_attr *attr)
{
	return attr->type != PERF_TYPE_SOFTWARE && attr->type != PERF_TYPE_TRACEPOINT;
}

static void pass_rate_change(struct counter_totals *totals)
{
	totals->divisor = totals->changes[0].divisor;
	memmove(totals->changes, totals->changes + 1,
		--totals->change_count * sizeof(*totals->changes));
}

void counter_totals_slow_down(struct counter_totals *totals, uint32_t divisor)
{
	if (totals->change_count == MAX_RATE_CHANGES)
		pass_rate_change(totals);
	totals->changes[totals->change_count++] = (struct rate_change){ clock_now(), divisor };
}

void counter_totals_apply(struct counter_totals *totals, struct event *event,
			  uint64_t *group_periods)
{
	const struct plan *plan = totals->events->plan;
	struct sample *sample = &event->sample;

	if (event->kind == EVENT_TALLY && event->tally.kind == TALLY_LOST_IN_RING)
		totals->lost += event->tally.amount;
	if (event->kind == EVENT_TALLY && event->tally.kind == TALLY_THROTTLED)
		totals->has_throttled_group |= plan_counter(plan, event->tally.counter)->is_read;
	if (event->kind != EVENT_SAMPLE || sample->counter >= plan->counters.requests.count ||
	    !counter_samples(plan, sample->counter))
		return;

	const struct perf_event_attr *attr = &plan_counter(plan, sample->counter)->attr;
	double scale = totals->scales[sample->counter];

	while (totals->change_count && totals->changes[0].time <= event->time)
		pass_rate_change(totals);

	/* A clock goes on reporting the period that it was opened with. */
	if (totals->divisor > 1 && planned_period(attr) && !sample->group_size)
		sample->period = planned_period(attr) * totals->divisor;
	if (scale == 0)
		return;
	sample->period = (uint64_t)((double)sample->period * scale);
	for (uint32_t i = 0; i < sample->group_size; i++)
		group_periods[i] = (uint64_t)((double)group_periods[i] * scale);
}

static struct error *send_increase(struct sink *sink, uint64_t time, enum tally_kind kind,
				   uint32_t counter, uint64_t *reported, uint64_t total)
{
	struct tally tally = { kind, counter, total - min_u64(total, *reported) };

	*reported += tally.amount;
	return sink_tally(sink, time, tally);
}

struct error *counter_totals_send_program(struct counter_totals *totals, uint64_t time,
					  struct sink *sink)
{
	uint64_t selected;
	uint64_t lost;

	if (!totals->events->program)
		return NULL;
	program_read_counts(totals->events->program, &selected, &lost);
	TRY(send_increase(sink, time, TALLY_SELECTED, 0, &totals->selected, selected));
	return send_increase(sink, time, TALLY_LOST_IN_RING, 0, &totals->lost, lost);
}

static struct error *send_times(struct counter_totals *totals, uint32_t counter,
				struct counter_reading now, uint64_t time, struct sink *sink)
{
	const struct event_set *events = totals->events;
	struct counter_reading *before = &totals->readings[counter];

	/* A thread's event for each CPU is enabled while the thread runs on any. */
	if (!events->plan->is_cpu_wide)
		now.time_enabled /= events->cpus.count;
	if (now.time_running <= before->time_running || now.time_enabled <= before->time_enabled)
		return NULL;

	uint64_t enabled = now.time_enabled - before->time_enabled;
	uint64_t running = now.time_running - before->time_running;
	bool is_multiplexed = (double)running < FULL_TIME * (double)enabled;

	*before = now;
	totals->scales[counter] = is_multiplexed ? (double)enabled / (double)running : 0;
	TRY(sink_tally(sink, time, (struct tally){ TALLY_TIME_ENABLED, counter, enabled }));
	return sink_tally(
		sink, time,
		(struct tally){ TALLY_TIME_RUNNING, counter, is_multiplexed ? running : enabled });
}

static struct error *send_count(struct counter_totals *totals, uint32_t counter, uint64_t total,
				uint64_t time, struct sink *sink)
{
	const struct event_set *events = totals->events;
	double scale = totals->scales[plan_counter(events->plan, counter)->leader];

	if (events->program)
		total = program_counted(events->program, counter);
	uint64_t amount = total - min_u64(total, totals->counted[counter]);

	totals->counted[counter] += amount;
	if (scale != 0)
		amount = (uint64_t)((double)amount * scale);
	return sink_tally(sink, time, (struct tally){ TALLY_COUNTED, counter, amount });
}

struct error *counter_totals_send_counters(struct counter_totals *totals, uint64_t time,
					   bool is_final, struct sink *sink)
{
	const struct plan *plan = totals->events->plan;
	struct counter_reading readings[MAX_COUNTERS] = {};
	bool has_pmu = false;
	uint64_t lost = 0;

	vector_for_each(request, &plan->counters.requests)
		has_pmu |= uses_pmu(&request->info.attr);
	/* Each read interrupts the counter's CPU, so read only when there is something to learn. */
	if (has_pmu || (!plan->uses_bpf && is_final))
		event_set_read(totals->events, readings);
	for (uint32_t i = 0; i < plan->counters.requests.count; i++) {
		const struct counter_info *info = plan_counter(plan, i);
		/* With some CPUs left out, a thread's time on those looks like multiplexing. */
		bool is_comparable = plan->is_cpu_wide || !plan->options->selection.cpus.count;

		if (uses_pmu(&info->attr) && is_comparable)
			TRY(send_times(totals, i, readings[i], time, sink));
		if (counter_is_read(info))
			TRY(send_count(totals, i, readings[i].count, time, sink));
		lost += readings[i].lost;
	}
	if (is_final && totals->has_throttled_group)
		TRY(sink_notice(
			sink, time, 0,
			"a group was throttled, and older kernels then stop only its first "
			"event, so IPC and other ratios to that may be too high; sample less "
			"often"));
	/* A LOST record is written only before the next record, so the last may never come. */
	return is_final ? send_increase(sink, time, TALLY_LOST_IN_RING, 0, &totals->lost, lost)
			: NULL;
}
