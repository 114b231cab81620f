#include "sampler/counter_totals.h"

#include <string.h>

#include "events/kernel.h"

/* Reading two times at slightly different moments must not look like multiplexing. */
#define FULL_TIME 0.98
/* The kernel gives each group a turn every few milliseconds. */
#define STARVATION_TIME (500 * MILLISECOND)

static bool uses_pmu(const struct perf_event_attr *attr)
{
	return attr->type != PERF_TYPE_SOFTWARE && attr->type != PERF_TYPE_TRACEPOINT &&
	       attr->type != PERF_TYPE_BREAKPOINT;
}

/* The event on one CPU, or NULL if its kind of core lacks it. */
static const struct open_counter *find_open(const struct cpu_events *events, uint32_t counter)
{
	vector_for_each(open, &events->counters) {
		if (open->counter == counter)
			return open;
	}
	return NULL;
}

/* Kinds of core have different numbers of counters. A thread's times cannot be split by them. */
static double scale_of(const struct counter_totals *totals, uint32_t counter, int cpu)
{
	const struct plan *plan = totals->events->plan;

	if (plan->counters.requests.items[counter].encoding_count == 1 || !plan->is_cpu_wide)
		return totals->scales[counter][0];
	vector_for_each(events, &totals->events->cpus) {
		const struct open_counter *open =
			(*events)->cpu == cpu ? find_open(*events, counter) : NULL;

		if (open)
			return totals->scales[counter][open->encoding];
	}
	return 0;
}

static void pass_rate_change(struct counter_totals *totals)
{
	totals->rates = totals->changes[0].rates;
	memmove(totals->changes, totals->changes + 1,
		--totals->change_count * sizeof(*totals->changes));
}

void counter_totals_set_rates(struct counter_totals *totals, const struct rates *rates)
{
	if (totals->change_count == MAX_RATE_CHANGES)
		pass_rate_change(totals);
	totals->changes[totals->change_count++] = (struct rate_change){ clock_now(), *rates };
}

void counter_totals_apply(struct counter_totals *totals, struct event *event,
			  uint64_t *group_periods)
{
	const struct plan *plan = totals->events->plan;
	struct sample *sample = &event->sample;

	if (event->kind == EVENT_TALLY && event->tally.kind == TALLY_LOST_IN_RING)
		totals->lost += event->tally.amount;
	if (event->kind == EVENT_TALLY && event->tally.kind == TALLY_LOST_BYPASSED)
		totals->bypassed += event->tally.amount;
	if (event->kind == EVENT_TALLY && event->tally.kind == TALLY_THROTTLED)
		totals->has_throttled_group |= plan_counter(plan, event->tally.counter)->is_read;
	if (event->kind != EVENT_SAMPLE || sample->counter >= plan->counters.requests.count ||
	    !counter_samples(plan, sample->counter))
		return;

	const struct rates *rates = &totals->rates;
	double scale = scale_of(totals, sample->counter, event->cpu);

	while (totals->change_count && totals->changes[0].time <= event->time)
		pass_rate_change(totals);

	/* A clock goes on reporting the period that it was opened with. */
	if ((rates->divisor > 1 || rates->frequencies[sample->counter]) && !sample->group_size)
		sample->period = rates_period(rates, plan, sample->counter) ?: sample->period;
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
	/* How many of them a filter drops is known only once they are all in. */
	if (!totals->has_filters)
		TRY(send_increase(sink, time, TALLY_SELECTED, 0, &totals->selected,
				  selected + totals->bypassed - totals->filtered));
	return send_increase(sink, time, TALLY_LOST_IN_RING, 0, &totals->lost, lost);
}

static struct error *send_times(struct counter_totals *totals, uint32_t counter, uint32_t encoding,
				struct counter_times now, uint64_t time, struct sink *sink)
{
	struct counter_times *before = &totals->readings[counter].times[encoding];

	if (now.running <= before->running || now.enabled <= before->enabled)
		return NULL;

	uint64_t enabled = now.enabled - before->enabled;
	uint64_t running = now.running - before->running;
	bool is_multiplexed = (double)running < FULL_TIME * (double)enabled;

	*before = now;
	totals->scales[counter][encoding] = is_multiplexed ? (double)enabled / (double)running : 0;
	TRY(sink_tally(sink, time, (struct tally){ TALLY_TIME_ENABLED, counter, enabled }));
	return sink_tally(
		sink, time,
		(struct tally){ TALLY_TIME_RUNNING, counter, is_multiplexed ? running : enabled });
}

static struct error *tell_starvation(struct counter_totals *totals, uint32_t counter, uint64_t time,
				     struct sink *sink)
{
	if (totals->starved >> counter & 1)
		return NULL;
	totals->starved |= UINT64_C(1) << counter;
	return sink_notice(sink, time, 0,
			   "%s gets no time on the PMU, since it or its group needs more counters "
			   "than are free; use a smaller group, or set kernel.nmi_watchdog to 0",
			   plan_counter(totals->events->plan, counter)->name);
}

static struct error *judge_times(struct counter_totals *totals, uint32_t counter,
				 const struct counter_reading *now, uint64_t time,
				 struct sink *sink)
{
	const struct event_set *events = totals->events;
	struct counter_times sum = {};

	if (now->has_lost_pmu)
		TRY(tell_starvation(totals, counter, time, sink));
	/* A thread's time on a CPU that lacks the event would look like multiplexing. */
	vector_for_each(cpu, &events->cpus) {
		if (!events->plan->is_cpu_wide && !find_open(*cpu, counter))
			return NULL;
	}
	for (uint32_t i = 0; i < MAX_CORE_PMUS; i++) {
		sum.enabled += now->times[i].enabled / max_u64(events->cpus.count, 1);
		sum.running += now->times[i].running;
		if (events->plan->is_cpu_wide)
			TRY(send_times(totals, counter, i, now->times[i], time, sink));
	}
	if (!sum.running && sum.enabled >= STARVATION_TIME)
		TRY(tell_starvation(totals, counter, time, sink));
	/* A thread's event for each CPU is enabled while the thread runs on any. */
	return events->plan->is_cpu_wide ? NULL : send_times(totals, counter, 0, sum, time, sink);
}

/* The mean over the encodings, for a total that is not kept for each. */
static double mean_scale(const struct counter_totals *totals, uint32_t counter)
{
	const struct plan *plan = totals->events->plan;
	uint32_t count =
		plan->is_cpu_wide ? plan->counters.requests.items[counter].encoding_count : 1;
	double sum = 0;

	for (uint32_t i = 0; i < count; i++)
		sum += totals->scales[counter][i] != 0 ? totals->scales[counter][i] : 1;
	return sum == count ? 0 : sum / count;
}

static struct error *send_count(struct counter_totals *totals, uint32_t counter, uint64_t total,
				uint64_t time, struct sink *sink)
{
	const struct event_set *events = totals->events;
	double scale = mean_scale(totals, plan_counter(events->plan, counter)->leader);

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

		if (uses_pmu(&info->attr))
			TRY(judge_times(totals, i, &readings[i], time, sink));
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
	if (is_final && kernel_highest_rate() < plan->highest_rate)
		TRY(sink_notice(sink, time, 0,
				"samples took so long that the kernel lowered "
				"kernel.perf_event_max_sample_rate from %ld to %ld, where it stays "
				"until it is set again",
				plan->highest_rate, kernel_highest_rate()));
	/* A LOST record is written only before the next record, so the last may never come. */
	return is_final ? send_increase(sink, time, TALLY_LOST_IN_RING, 0, &totals->lost, lost)
			: NULL;
}
