#include "sampler/sampler.h"

#include <errno.h>

#include "events/trace/filter.h"
#include "sampler/counter_totals.h"
#include "sampler/decoder.h"
#include "sampler/tracer.h"
#include "stream/order.h"

#define QUEUE_PER_CPU (256 << 10)
/* A record is stamped a little before it appears in its ring. */
#define WRITE_DELAY MILLISECOND
#define SHORTEST_HOLD (200 * MILLISECOND)
#define PREFETCH_DISTANCE 16 /* records */
#define PREFETCH_SIZE 448    /* a header and about 40 frames, at any alignment */
#define FIRST_UPKEEP (50 * MILLISECOND)
#define LISTING_ROUND (5 * MILLISECOND) /* each round renews the targets' allowance */
#define CALLS_NEED_BPF "without BPF, only .NET reports its allocations, locks and exceptions: "

struct sampler {
	struct plan plan;
	struct program *program;
	struct tracer *tracer; /* NULL unless BPF traces */
	struct trace_filter *filters[MAX_COUNTERS];
	uint64_t matches[MAX_COUNTERS];
	struct event_set events;
	struct drain *drain;
	size_t queue_limit;
	struct decoder decoder;
	struct counter_totals totals;
	struct counter_info counters[MAX_COUNTERS];
	uint32_t counter_count;

	struct sink *sink;
	struct order_queue order;
	struct batch *oldest; /* those with records still in `order` */
	struct batch *newest;
	uint64_t drained_time;
	uint64_t time;
	uint64_t start_time;
	uint64_t next_upkeep;
	struct sampled_span span;
};

static void close_back_end(struct sampler *sampler)
{
	tracer_destroy(take(sampler->tracer));
	event_set_deinit(&sampler->events);
	drain_destroy(take(sampler->drain));
	program_destroy(take(sampler->program));
}

static struct error *open_back_end(struct sampler *sampler, bool uses_bpf)
{
	plan_choose_back_end(&sampler->plan, uses_bpf);
	if (uses_bpf)
		TRY(program_create(&sampler->plan, &sampler->program));
	return event_set_init(&sampler->events, &sampler->plan, sampler->program);
}

static void warn_about_groups(const struct plan *plan)
{
	bool has_groups = false;

	vector_for_each(request, &plan->counters.requests)
		has_groups |= counter_is_read(&request->info);
	if (!has_groups || plan->uses_bpf)
		return;
	if (plan->is_cpu_wide)
		log_warning(
			plan->options->logger,
			"without BPF, a group's counts include those of the task that ran before; "
			"select a command or a process to avoid that");
	else if (!plan->has[FEATURE_INHERITED_READS])
		log_warning(plan->options->logger,
			    "without BPF, a group does not follow new threads and processes before "
			    "Linux 6.12; -p covers the threads that are already running");
}

static struct error *choose_back_end(struct sampler *sampler)
{
	const struct sampler_options *options = sampler->plan.options;
	const struct plan *plan = &sampler->plan;
	const char *needs_bpf = options->wants_off_cpu        ? "--off-cpu"
				: plan_has_traces(plan, true) ? "a probe"
							      : NULL;

	if (plan_needs_kernel_samples(plan) &&
	    (needs_bpf || options->unwind == UNWIND_BPF || plan_has_calls(plan)))
		return error_create(
			"branches and latencies are recorded without BPF, which %s needs",
			needs_bpf
				?: plan_has_calls(plan) ? "an event here"
							: "--unwind bpf");
	if (plan_needs_kernel_samples(plan))
		return open_back_end(sampler, false);
	if (options->unwind == UNWIND_COPY && needs_bpf)
		return error_create("%s needs BPF, which --unwind copy turns off", needs_bpf);
	if (options->unwind == UNWIND_COPY && plan_has_calls(&sampler->plan))
		log_warning(options->logger, CALLS_NEED_BPF "--unwind copy turns it off");
	if (options->unwind == UNWIND_COPY)
		return open_back_end(sampler, false);

	OWNED(error) failure = open_back_end(sampler, true);

	if (!failure)
		return NULL;
	if (needs_bpf)
		return error_wrap(take(failure), "%s needs BPF", needs_bpf);
	if (options->unwind == UNWIND_BPF)
		return error_create("cannot unwind in the kernel: %s; --unwind copy needs no BPF",
				    failure->message);
	close_back_end(sampler);
	TRY(open_back_end(sampler, false));
	if (options->unwind == UNWIND_AUTO && !plan_has_calls(&sampler->plan))
		log_warning(options->logger, "unwinding from stack copies, without BPF: %s",
			    failure->message);
	if (plan_has_calls(&sampler->plan))
		log_warning(options->logger, CALLS_NEED_BPF "%s", failure->message);
	return NULL;
}

static void limit_copies(void *program, uint32_t limit)
{
	program_limit_copies(program, limit);
}

static struct error *start_drain(struct sampler *sampler)
{
	const struct plan *plan = &sampler->plan;
	const struct tuning *tuning = sampler_tuning(plan->options);

	sampler->queue_limit =
		max_u64(tuning->queue_limit, plan_has_calls(plan) || plan_has_traces(plan, false)
						     ? tuning->burst_queue_limit
						     : 0) +
		QUEUE_PER_CPU * sampler->events.cpus.count;

	struct drain_options options = {
		.queue_limit = sampler->queue_limit,
		.short_interval_ms = tuning->short_interval_ms,
		.long_interval_ms = tuning->long_interval_ms,
		.stack_size = plan_stack_size(plan),
		.stack_trailer = (plan->has[FEATURE_CGROUP_IDS] +
				  __builtin_popcountll(plan->memory_fields)) *
				 sizeof(uint64_t),
		.limit_copies = sampler->program ? limit_copies : NULL,
		.context = sampler->program,
	};

	TRY(drain_create(&options, &sampler->drain));
	return event_set_connect(&sampler->events, sampler->drain);
}

static struct error *start_tracing(struct sampler *sampler)
{
	const counter_request_vector *requests = &sampler->plan.counters.requests;

	for (size_t i = 0; i < requests->count; i++) {
		if (!requests->items[i].filter)
			continue;
		TRY(trace_filter_create(requests->items[i].info.name,
					requests->items[i].info.trace_format,
					requests->items[i].filter, &sampler->filters[i]));
		sampler->totals.has_filters = true;
	}
	return sampler->program && plan_has_traces(&sampler->plan, false)
		       ? tracer_create(&sampler->plan, sampler->program, &sampler->tracer)
		       : NULL;
}

static void list_counters(struct sampler *sampler)
{
	vector_for_each(request, &sampler->plan.counters.requests)
		sampler->counters[sampler->counter_count++] = request->info;
	if (!sampler->plan.options->wants_off_cpu)
		return;
	/* The name and the type are those of perf's own --off-cpu. */
	sampler->counters[sampler->counter_count] = (struct counter_info){
		.name = "offcpu-time",
		.attr = { .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_BPF_OUTPUT, .sample_period = 1, },
		.leader = sampler->counter_count,
		.kind = COUNTER_OFF_CPU,
		.unit = UNIT_NANOSECONDS,
	};
	sampler->counter_count++;
}

struct error *sampler_create(const struct sampler_options *options, struct sampler **out)
{
	OWNED(sampler) sampler = calloc(1, sizeof(*sampler));

	TRY_ALLOC(sampler);
	/* The first scan of /proc is stamped with this time, so that every record comes after it.
	 */
	sampler->time = clock_now();
	sampler->span = (struct sampled_span){ UINT64_MAX, UINT64_MAX };
	TRY(plan_init(&sampler->plan, options));
	event_set_raise_limits(&sampler->plan);
	TRY(choose_back_end(sampler));
	warn_about_groups(&sampler->plan);
	TRY(start_tracing(sampler));
	TRY(start_drain(sampler));
	decoder_init(&sampler->decoder, &sampler->events);
	sampler->totals.events = &sampler->events;
	list_counters(sampler);
	*out = take(sampler);
	return NULL;
}

static void give_back_batches(struct sampler *sampler, uint64_t released_time)
{
	while (sampler->oldest && sampler->oldest->latest_time <= released_time) {
		struct batch *batch = sampler->oldest;

		sampler->oldest = batch->next;
		drain_give_back(sampler->drain, batch);
	}
}

void sampler_destroy(struct sampler *sampler)
{
	if (!sampler)
		return;
	give_back_batches(sampler, UINT64_MAX);
	close_back_end(sampler);
	for (size_t i = 0; i < MAX_COUNTERS; i++)
		trace_filter_destroy(sampler->filters[i]);
	order_queue_deinit(&sampler->order);
	decoder_deinit(&sampler->decoder);
	plan_deinit(&sampler->plan);
	free(sampler);
}

const struct counter_info *sampler_counters(const struct sampler *sampler, uint32_t *count)
{
	*count = sampler->counter_count;
	return sampler->counters;
}

struct rule_store *sampler_rules(struct sampler *sampler)
{
	if (!sampler->program || sampler->plan.options->unwind == UNWIND_FRAME_POINTERS)
		return NULL;
	return program_rules(sampler->program);
}

struct walker_store *sampler_walkers(struct sampler *sampler)
{
	return sampler_rules(sampler) ? program_walkers(sampler->program) : NULL;
}

struct program *sampler_program(struct sampler *sampler)
{
	return sampler->program;
}

uint64_t sampler_highest_rate(const struct sampler *sampler)
{
	const struct plan *plan = &sampler->plan;
	uint64_t rate = 0;

	for (uint32_t i = 0; i < plan->counters.requests.count; i++) {
		const struct perf_event_attr *attr = &plan_counter(plan, i)->attr;

		/* Only a clock's period tells how often it ends. */
		if (counter_samples(plan, i))
			rate += attr->freq               ? attr->sample_freq
				: counter_is_clock(attr) ? SECOND / max_u64(attr->sample_period, 1)
							 : DEFAULT_FREQUENCY;
	}
	return rate * sampler->events.cpus.count;
}

uint64_t sampler_time(const struct sampler *sampler)
{
	return sampler->time;
}

const struct sampled_span *sampler_span(const struct sampler *sampler)
{
	return &sampler->span;
}

/* Sets `is_done` after the last one, and otherwise returns when it is time for a round. */
static struct error *send_waiting_threads(struct sampler *sampler, int fd, bool *is_done)
{
	for (uint64_t end = clock_now() + LISTING_ROUND; clock_now() < end;) {
		struct record_waiting thread;
		struct event event;
		ssize_t size = read(fd, &thread, sizeof(thread));

		if (size < 0 && errno != EAGAIN)
			return error_from_errno(errno, "cannot list the threads that are waiting");
		*is_done = size == 0;
		if (size != sizeof(thread))
			break;
		decoder_decode_waiting(&sampler->decoder, &thread, &event);
		event.time = sampler->time;
		TRY(sink_consume(sampler->sink, &event));
	}
	return NULL;
}

/*
 * Switches are followed from before the list is made, and waits count only from after it. So each
 * thread that waits by then has a true stack, however long the list took and whoever ran meanwhile.
 */
static struct error *find_waiting_threads(struct sampler *sampler)
{
	cleanup_close int fd = -1;

	event_set_follow_switches(&sampler->events);
	drain_flush(sampler->drain);
	TRY(program_list_waiting(sampler->program, &fd));
	for (bool is_done = false; !is_done;) {
		TRY(sampler_deliver(sampler, UINT64_MAX));
		TRY(send_waiting_threads(sampler, fd, &is_done));
	}
	return NULL;
}

struct error *sampler_start(struct sampler *sampler, struct sink *sink)
{
	const struct plan *plan = &sampler->plan;

	sampler->sink = sink;
	sampler->start_time = clock_now();
	sampler->next_upkeep = sampler->start_time + FIRST_UPKEEP;
	if (plan->options->starts_paused)
		return NULL;
	if (!plan->options->selection.launched_pid)
		return sampler_resume(sampler);
	sampler->span.start = sampler->start_time;
	/* A command's own events are enabled by its exec. */
	if (plan->is_cpu_wide)
		event_set_sample(&sampler->events, true);
	return NULL;
}

struct error *sampler_resume(struct sampler *sampler)
{
	if (sampler->plan.options->wants_off_cpu)
		TRY(find_waiting_threads(sampler));
	sampler->span.start = clock_now();
	event_set_sample(&sampler->events, true);
	return NULL;
}

void sampler_end_sampling(struct sampler *sampler)
{
	sampler->span.end = min_u64(sampler->span.end, clock_now());
	event_set_sample(&sampler->events, false);
}

static void set_rates(struct sampler *sampler, const struct rates *rates)
{
	event_set_set_rates(&sampler->events, rates);
	counter_totals_set_rates(&sampler->totals, rates);
}

void sampler_slow_down(struct sampler *sampler, uint32_t divisor)
{
	struct rates rates = sampler->events.rates;

	rates.divisor = divisor;
	set_rates(sampler, &rates);
}

void sampler_set_frequencies(struct sampler *sampler, const uint32_t frequencies[MAX_COUNTERS])
{
	struct rates rates = sampler->events.rates;

	memcpy(rates.frequencies, frequencies, sizeof(rates.frequencies));
	set_rates(sampler, &rates);
}

int sampler_fd(const struct sampler *sampler)
{
	return drain_fd(sampler->drain);
}

void sampler_hurry(struct sampler *sampler, uint64_t until)
{
	drain_hurry(sampler->drain, until);
}

size_t sampler_queued_bytes(const struct sampler *sampler)
{
	return drain_queued_bytes(sampler->drain);
}

static struct error *send_tally(struct sampler *sampler, enum tally_kind kind, uint64_t amount)
{
	return sink_tally(sampler->sink, sampler->time, (struct tally){ kind, 0, amount });
}

static struct error *send_gap(struct sampler *sampler, uint64_t start)
{
	struct event gap = { .kind = EVENT_GAP, .time = start, .gap_end = clock_now() };

	return sink_consume(sampler->sink, &gap);
}

static struct error *collect(struct sampler *sampler)
{
	struct batch *first = drain_take(sampler->drain);
	uint64_t now = clock_now();

	*(sampler->oldest ? &sampler->newest->next : &sampler->oldest) = first;
	for (struct batch *batch = first; batch; batch = batch->next)
		sampler->newest = batch;
	for (struct batch *batch = first; batch; batch = batch->next) {
		/* Records that we dropped ourselves may date from any time since the last batch. */
		uint64_t gap_start =
			batch->dropped_side_band ? sampler->drained_time : batch->start_time;

		for (size_t i = 0; i < batch->offsets.count; i++) {
			const struct batch_record *record = batch_record_at(batch, i);

			if (i + PREFETCH_DISTANCE < batch->offsets.count)
				__builtin_prefetch(batch_record_at(batch, i + PREFETCH_DISTANCE) +
						   1);
			/* A time in the future would keep its batch in the queue for ever. */
			uint64_t time = min_u64(decoder_time(&sampler->decoder, record), now);

			batch->latest_time = max_u64(batch->latest_time, time);
			gap_start = record->may_precede_gap ? min_u64(gap_start, time) : gap_start;
			TRY_ALLOC(order_queue_push(&sampler->order, time, record));
		}
		if (batch->has_gap || batch->dropped_side_band)
			TRY(send_gap(sampler, gap_start));
		sampler->drained_time = batch->start_time;
		TRY(send_tally(sampler, TALLY_LOST_IN_QUEUE, batch->dropped_samples));
		TRY(send_tally(sampler, TALLY_LOST_MALFORMED, batch->malformed_samples));
		TRY(send_tally(sampler, TALLY_LOST_SIDE_BAND, batch->dropped_side_band));
	}
	/* The stage that follows waits must hear of a loss before it gets what came after. */
	return plan_has_waits(&sampler->plan)
		       ? counter_totals_send_program(&sampler->totals, sampler->time, sampler->sink)
		       : NULL;
}

static bool is_filtered_out(struct sampler *sampler, struct event *event)
{
	struct sample *sample = &event->sample;

	if (event->kind != EVENT_SAMPLE || !sampler->filters[sample->counter])
		return false;
	uint64_t period = sampler->plan.counters.requests.items[sample->counter].filtered_period;
	bool is_kept = trace_filter_matches(sampler->filters[sample->counter], sample->raw,
					    sample->raw_size) &&
		       ++sampler->matches[sample->counter] % period == 0;

	sample->period *= period;
	sampler->totals.filtered += !is_kept;
	return !is_kept;
}

static struct error *release(struct sampler *sampler, uint64_t until)
{
	const struct order_item *items;
	size_t count = order_queue_release(&sampler->order, until, &items);

	for (size_t i = 0; i < count; i++) {
		struct event event;
		bool is_event;

		/* Neighbours in time come from different rings, so they lie far apart. */
		for (size_t at = 0; i + PREFETCH_DISTANCE < count && at < PREFETCH_SIZE; at += 64)
			__builtin_prefetch((const char *)items[i + PREFETCH_DISTANCE].record + at,
					   0, 2);
		TRY(decoder_decode(&sampler->decoder, items[i].record, &event, &is_event));
		if (!is_event || is_filtered_out(sampler, &event))
			continue;
		if (sampler->tracer)
			TRY(tracer_follow(sampler->tracer, &event));
		/* A record is late only if its CPU stalled. Move it to just after the last one. */
		sampler->time = items[i].time < sampler->time ? sampler->time + 1 : items[i].time;
		event.time = sampler->time;
		counter_totals_apply(&sampler->totals, &event, sampler->decoder.group_periods);
		TRY(sink_consume(sampler->sink, &event));
	}
	give_back_batches(sampler, until);
	return NULL;
}

static struct error *end_round(struct sampler *sampler, uint64_t time)
{
	sampler->time = max_u64(sampler->time, time);

	struct event round = { .kind = EVENT_ROUND, .cpu = UNKNOWN_CPU, .time = sampler->time };

	TRY(counter_totals_send_program(&sampler->totals, sampler->time, sampler->sink));
	return sink_consume(sampler->sink, &round);
}

/* Comes often at first, so that even a short run learns whether it is multiplexed. */
static struct error *do_upkeep(struct sampler *sampler)
{
	uint64_t now = sampler->drained_time;
	bool has_gap;

	if (now < sampler->next_upkeep)
		return NULL;
	sampler->next_upkeep = now + min_u64(now - sampler->start_time, SECOND);
	log_error(sampler->plan.options->logger,
		  event_set_follow_hot_plug(&sampler->events, &has_gap));
	if (has_gap)
		TRY(send_gap(sampler, sampler->time));
	TRY(send_tally(sampler, TALLY_LOST_SIDE_BAND, has_gap));
	return counter_totals_send_counters(&sampler->totals, sampler->time, false, sampler->sink);
}

/*
 * The time up to which samples must go out, despite a hold, to bring the queue down to half. The
 * newest stay even so: a runtime may not yet have reported the unloads that came before them.
 */
static uint64_t relief_time(const struct sampler *sampler)
{
	size_t queued = drain_queued_bytes(sampler->drain);
	uint64_t time = 0;

	for (const struct batch *batch = sampler->oldest;
	     batch && queued >= sampler->queue_limit / 2; batch = batch->next) {
		queued -= min_u64(queued, batch->records.capacity);
		time = max_u64(time, batch->latest_time);
	}
	return min_u64(time, sampler->drained_time - SHORTEST_HOLD);
}

struct error *sampler_deliver(struct sampler *sampler, uint64_t horizon)
{
	TRY(collect(sampler));
	if (!sampler->drained_time)
		return NULL;
	TRY(do_upkeep(sampler));

	uint64_t until = sampler->drained_time - WRITE_DELAY;

	until = min_u64(until, max_u64(horizon, relief_time(sampler)));
	TRY(release(sampler, until));
	return end_round(sampler, until);
}

struct error *sampler_stop(struct sampler *sampler)
{
	sampler_end_sampling(sampler);
	drain_flush(sampler->drain);
	TRY(collect(sampler));
	/* A short run learns only now by how much to scale its samples. */
	if (sampler->next_upkeep == sampler->start_time + FIRST_UPKEEP)
		TRY(counter_totals_send_counters(&sampler->totals, sampler->time, false,
						 sampler->sink));
	TRY(release(sampler, UINT64_MAX));
	sampler->totals.has_filters = false;
	if (sampler->tracer)
		TRY(tracer_report(sampler->tracer, sampler->time, sampler->sink));
	TRY(counter_totals_send_counters(&sampler->totals, sampler->time, true, sampler->sink));
	return end_round(sampler, sampler->drained_time);
}
