#include "sampler/counter_totals.h"

#include <string.h>

/* Reading two times at slightly different moments must not look like multiplexing. */
#define FULL_TIME 0.98

static bool uses_pmu(const struct perf_event_attr *attr)
{
	return attr->type != PERF_TYPE_SOFTWARE && attr->type != PERF_TYPE_TRACEPOINT;
}

static void pass_rate_change(struct accounts *accounts)
{
	accounts->divisor = accounts->changes[0].divisor;
	memmove(accounts->changes, accounts->changes + 1,
		--accounts->change_count * sizeof(*accounts->changes));
}

void accounts_slow_down(struct accounts *accounts, uint32_t divisor)
{
	if (accounts->change_count == MAX_RATE_CHANGES)
		pass_rate_change(accounts);
	accounts->changes[accounts->change_count++] = (struct rate_change){ clock_now(), divisor };
}

void accounts_apply(struct accounts *accounts, struct event *event, uint64_t *group_periods)
{
	const struct plan *plan = accounts->events->plan;
	struct sample *sample = &event->sample;

	if (event->kind == EVENT_TALLY && event->tally.kind == TALLY_LOST_IN_RING)
		accounts->lost += event->tally.amount;
	if (event->kind == EVENT_TALLY && event->tally.kind == TALLY_THROTTLED)
		accounts->has_throttled_group |=
			plan->counters.requests.items[event->tally.counter].info.is_read;
	if (event->kind != EVENT_SAMPLE || sample->counter >= plan->counters.requests.count)
		return;

	const struct perf_event_attr *attr =
		&plan->counters.requests.items[sample->counter].info.attr;
	double scale = accounts->scales[sample->counter];

	while (accounts->change_count && accounts->changes[0].time <= event->time)
		pass_rate_change(accounts);

	/* A clock goes on reporting the period that it was opened with. */
	if (accounts->divisor > 1 && planned_period(attr) && !sample->group_size)
		sample->period = planned_period(attr) * accounts->divisor;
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

struct error *accounts_settle_program(struct accounts *accounts, uint64_t time, struct sink *sink)
{
	uint64_t selected;
	uint64_t lost;

	if (!accounts->events->program)
		return NULL;
	program_read_counts(accounts->events->program, &selected, &lost);
	TRY(send_increase(sink, time, TALLY_SELECTED, 0, &accounts->selected, selected));
	return send_increase(sink, time, TALLY_LOST_IN_RING, 0, &accounts->lost, lost);
}

static struct error *settle_times(struct accounts *accounts, uint32_t counter,
				  struct counter_totals now, uint64_t time, struct sink *sink)
{
	const struct event_set *events = accounts->events;
	struct counter_totals *before = &accounts->totals[counter];

	/* A thread's event for each CPU is enabled while the thread runs on any. */
	if (!events->plan->is_cpu_wide)
		now.time_enabled /= events->cpus.count;
	if (now.time_running <= before->time_running || now.time_enabled <= before->time_enabled)
		return NULL;

	uint64_t enabled = now.time_enabled - before->time_enabled;
	uint64_t running = now.time_running - before->time_running;
	bool is_multiplexed = (double)running < FULL_TIME * (double)enabled;

	*before = now;
	accounts->scales[counter] = is_multiplexed ? (double)enabled / (double)running : 0;
	TRY(sink_tally(sink, time, (struct tally){ TALLY_TIME_ENABLED, counter, enabled }));
	return sink_tally(
		sink, time,
		(struct tally){ TALLY_TIME_RUNNING, counter, is_multiplexed ? running : enabled });
}

static struct error *settle_count(struct accounts *accounts, uint32_t counter, uint64_t total,
				  uint64_t time, struct sink *sink)
{
	const struct event_set *events = accounts->events;
	double scale = accounts->scales[events->plan->counters.requests.items[counter].info.leader];

	if (events->program)
		total = program_counted(events->program, counter);
	uint64_t amount = total - min_u64(total, accounts->counted[counter]);

	accounts->counted[counter] += amount;
	if (scale != 0)
		amount = (uint64_t)((double)amount * scale);
	return sink_tally(sink, time, (struct tally){ TALLY_COUNTED, counter, amount });
}

struct error *accounts_settle_counters(struct accounts *accounts, uint64_t time, bool is_final,
				       struct sink *sink)
{
	const struct plan *plan = accounts->events->plan;
	struct counter_totals totals[MAX_COUNTERS] = {};
	bool has_pmu = false;
	uint64_t lost = 0;

	vector_for_each(request, &plan->counters.requests)
		has_pmu |= uses_pmu(&request->info.attr);
	/* Each read interrupts the counter's CPU. */
	if (has_pmu || (!plan->uses_bpf && is_final))
		event_set_read_totals(accounts->events, totals);
	for (uint32_t i = 0; i < plan->counters.requests.count; i++) {
		const struct counter_info *info = &plan->counters.requests.items[i].info;
		/* With some CPUs left out, a thread's time on those looks like multiplexing. */
		bool is_comparable = plan->is_cpu_wide || !plan->options->selection.cpus.count;

		if (uses_pmu(&info->attr) && is_comparable)
			TRY(settle_times(accounts, i, totals[i], time, sink));
		if (info->is_read)
			TRY(settle_count(accounts, i, totals[i].count, time, sink));
		lost += totals[i].lost;
	}
	if (is_final && accounts->has_throttled_group)
		TRY(sink_notice(
			sink, time, 0,
			"a group was throttled, and older kernels then stop only its first "
			"event, so IPC and other ratios to that may be too high; sample less "
			"often"));
	/* A LOST record is written only before the next record, so the last may never come. */
	return is_final ? send_increase(sink, time, TALLY_LOST_IN_RING, 0, &accounts->lost, lost)
			: NULL;
}
