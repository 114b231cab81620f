#include "pipeline/waits/off_cpu.h"

#include <string.h>

#include "bpf/abi/wait.h"
#include "common/clock.h"
#include "common/hash_map.h"

#define REPORT_INTERVAL (5 * SECOND)
#define NAME_SIZE 32
#define TRACING_FRAMES 6
/*
 * Even an idle CPU takes a moment to run a woken thread. A delay within both of these limits counts
 * as part of the blocked time, which saves a second sample for most waits.
 */
#define NEGLIGIBLE_DELAY MILLISECOND
#define NEGLIGIBLE_DIVISOR 100
/* A thread can be woken while it is on its way off the CPU, which takes less than this. */
#define LONGEST_DEPARTURE MILLISECOND

enum thread_state {
	THREAD_RUNNING,
	THREAD_BLOCKED,
	THREAD_WOKEN, /* but its blocked time is held back until `deadline` */
	THREAD_RUNNABLE,
};

/* One for each thread that waits or lately has, so their number follows the machine's. */
struct thread {
	enum thread_state state;
	bool has_pieces; /* the time in this state has given a sample */
	uint64_t reported_time;
	uint64_t deadline;
	uint64_t wake_time; /* 0 if `wake_up` is not set */
	struct record_switch switch_out;
	struct record_switch wake_up;
	struct record_switch queued; /* one of those two; throttling is measured from it */

	struct event event;
	char thread_name[NAME_SIZE];
	char process_name[NAME_SIZE];
	struct buffer storage; /* of the sample's addresses, labels and cgroup */
};

struct off_cpu {
	struct sink sink;
	struct symbolizer *symbolizer;
	const struct sampled_span *span;
	const struct stream_info *info;
	uint32_t counter; /* this and the next are past the last if the stream has none */
	uint32_t lock_counter;
	struct hash_map threads; /* by tid */
	VECTOR(struct thread *) woken;
	uint64_t first_deadline; /* no later than that of any in `woken` */
	uint64_t now;            /* the time of the last event that was passed on */
	uint64_t loss_time;      /* records may have been lost up to then */
	uint64_t last_report;
	bool has_ended;
};

static void thread_destroy(struct thread *thread)
{
	if (thread)
		buffer_deinit(&thread->storage);
	free(thread);
}

/* The kernel stack starts inside the BPF program and its tracepoint. */
static void start_at_scheduler(struct off_cpu *stage, struct event *event)
{
	struct sample *sample = &event->sample;

	for (uint32_t i = 0; i < min_u64(sample->kernel_depth, TRACING_FRAMES); i++) {
		const struct site *site = symbolizer_site(stage->symbolizer, KERNEL_PID,
							  event->time, sample->addresses[i]);

		if (site->symbol && strcmp(site->symbol->name, "__schedule") == 0) {
			sample->addresses += i;
			sample->depth -= i;
			sample->kernel_depth -= i;
			return;
		}
	}
}

static struct error *keep_sample(struct thread *thread, const struct event *event)
{
	const struct sample *sample = &event->sample;
	struct sample *kept = &thread->event.sample;
	struct buffer *storage = &thread->storage;
	size_t stack_size = sample->depth * sizeof(uint64_t);

	storage->size = 0;
	buffer_append(storage, sample->addresses, stack_size);
	buffer_append(storage, sample->labels.bytes, sample->labels.size);
	buffer_string(storage, sample->cgroup ?: "");
	TRY_ALLOC(!storage->failed);
	thread->event = *event;
	thread->switch_out = *sample->switch_out;
	kept->thread_name = strncpy(thread->thread_name, sample->thread_name, NAME_SIZE - 1);
	kept->process_name = strncpy(thread->process_name, sample->process_name, NAME_SIZE - 1);
	kept->addresses = (const void *)storage->data;
	kept->labels.bytes = storage->data + stack_size;
	if (sample->cgroup)
		kept->cgroup = (const char *)storage->data + stack_size + sample->labels.size;
	return NULL;
}

/* Sends the thread's time up to `end`, as a wait for the reason that `reason` gives. */
static struct error *report(struct off_cpu *stage, struct thread *thread, uint64_t end,
			    const struct record_switch *reason)
{
	uint64_t start = max_u64(thread->reported_time, stage->span->start);
	struct event event = thread->event;
	struct sample *sample = &event.sample;
	uint64_t futex = thread->state == THREAD_RUNNABLE ? 0 : sample->data_address;

	thread->reported_time = max_u64(thread->reported_time, end);
	if (end <= start)
		return NULL;
	/* A sample that is made late keeps its length, but must not break the stream's order. */
	event.time = stage->now = max_u64(stage->now, end);
	sample->period = end - start;
	sample->flags |= thread->has_pieces ? SAMPLE_CONTINUES_WAIT : 0;
	sample->data_address = 0;
	sample->switch_out = NULL;
	thread->has_pieces = true;

	struct event for_lock = event;

	sample->switch_out = reason;
	sample->wake_up = thread->state == THREAD_WOKEN ? &thread->wake_up : NULL;
	if (sample->counter == stage->counter)
		TRY(sink_consume(stage->sink.next, &event));
	if (!futex || stage->lock_counter == stage->info->counter_count)
		return NULL;
	for_lock.sample.counter = stage->lock_counter;
	for_lock.sample.data_address = futex;
	return sink_consume(stage->sink.next, &for_lock);
}

static void enter_state(struct off_cpu *stage, struct thread *thread, enum thread_state state)
{
	for (size_t i = 0; thread->state == THREAD_WOKEN && i < stage->woken.count; i++) {
		if (stage->woken.items[i] == thread)
			stage->woken.items[i] = stage->woken.items[--stage->woken.count];
	}
	thread->state = state;
	thread->has_pieces = false;
}

static struct error *end_blocked_time(struct off_cpu *stage, struct thread *thread, uint64_t end)
{
	TRY(report(stage, thread, end, &thread->switch_out));
	enter_state(stage, thread, THREAD_RUNNABLE);
	return NULL;
}

/*
 * How much of a wait for a CPU was throttling. A cgroup has a clock of that on each CPU, so two
 * readings are of use only from the same one. `switch_in` may be NULL.
 */
static uint64_t throttled_part(const struct thread *thread, uint64_t length,
			       const struct record_switch *switch_in)
{
	const struct record_switch *queued = &thread->queued;

	if (switch_in && switch_in->cpu == queued->cpu && switch_in->throttled_time &&
	    switch_in->throttled_time >= queued->throttled_time)
		return min_u64(switch_in->throttled_time - queued->throttled_time, length);
	return queued->flags & SWITCH_THROTTLED ? length : 0;
}

static struct error *report_runnable(struct off_cpu *stage, struct thread *thread, uint64_t end,
				     const struct record_switch *switch_in)
{
	static const struct record_switch for_quota = { .flags = SWITCH_RUNNABLE |
								 SWITCH_THROTTLED };
	static const struct record_switch for_cpu = { .flags = SWITCH_RUNNABLE };
	uint64_t start = thread->reported_time;
	uint64_t length = end - min_u64(start, end);
	uint64_t throttled = throttled_part(thread, length, switch_in);

	/* The clocks differ slightly, which must not leave a sliver of the other kind. */
	if (length - throttled < min_u64(NEGLIGIBLE_DELAY, length / NEGLIGIBLE_DIVISOR))
		throttled = length;
	if (throttled) {
		thread->queued.throttled_time += throttled;
		TRY(report(stage, thread, start + throttled, &for_quota));
		thread->has_pieces &= throttled == length;
	}
	return report(stage, thread, end, &for_cpu);
}

static struct error *report_so_far(struct off_cpu *stage, struct thread *thread, uint64_t time)
{
	if (thread->state == THREAD_WOKEN)
		return end_blocked_time(stage, thread, time);
	if (thread->state == THREAD_BLOCKED)
		return report(stage, thread, time, &thread->switch_out);
	return thread->state == THREAD_RUNNABLE ? report_runnable(stage, thread, time, NULL) : NULL;
}

/* `switch_in` is NULL if the kernel did not report it. */
static struct error *end_wait(struct off_cpu *stage, struct thread *thread, uint64_t time,
			      const struct record_switch *switch_in)
{
	/* No later wake-up came, so the one on its way off the CPU ended the wait. */
	if (thread->state == THREAD_BLOCKED && thread->wake_time && !thread->has_pieces) {
		thread->queued = thread->switch_out;
		enter_state(stage, thread, THREAD_RUNNABLE);
	}
	if (thread->state == THREAD_RUNNABLE)
		TRY(report_runnable(stage, thread, time, switch_in));
	else
		TRY(report_so_far(stage, thread, time));
	enter_state(stage, thread, THREAD_RUNNING);
	thread->wake_time = 0;
	return NULL;
}

/* Records between this wait and a later step were lost, and counted. Its end is unknown. */
static struct error *abandon_wait(struct off_cpu *stage, struct thread *thread)
{
	if (thread->state == THREAD_WOKEN)
		TRY(end_blocked_time(stage, thread, thread->wake_time));
	enter_state(stage, thread, THREAD_RUNNING);
	return NULL;
}

static struct error *pass_deadlines(struct off_cpu *stage, uint64_t time)
{
	stage->first_deadline = UINT64_MAX;
	for (size_t i = stage->woken.count; i-- > 0;) {
		struct thread *thread = stage->woken.items[i];

		if (thread->deadline < time)
			TRY(end_blocked_time(stage, thread,
					     max_u64(thread->wake_time, stage->now)));
		else
			stage->first_deadline = min_u64(stage->first_deadline, thread->deadline);
	}
	return NULL;
}

static struct error *begin_wake_up(struct off_cpu *stage, struct thread *thread, uint64_t time)
{
	uint64_t length = time - min_u64(thread->event.time, time);

	TRY_ALLOC(vector_push(&stage->woken, thread));
	thread->state = THREAD_WOKEN;
	thread->queued = thread->wake_up;
	thread->deadline = time + min_u64(NEGLIGIBLE_DELAY, length / NEGLIGIBLE_DIVISOR);
	stage->first_deadline = min_u64(stage->first_deadline, thread->deadline);
	return NULL;
}

static struct error *note_switch_out(struct off_cpu *stage, struct thread *thread,
				     struct event *event)
{
	const struct record_switch *out = event->sample.switch_out;
	uint64_t wake_time = thread->wake_time;
	uint64_t run_time = out->run_time - thread->switch_out.run_time;

	/*
	 * Some kernels report no switch away from certain tasks, and so miss the return of the
	 * next. The time that the thread has run since then tells when that was.
	 */
	if (thread->state != THREAD_RUNNING && out->count == thread->switch_out.count + 1)
		TRY(end_wait(stage, thread, event->time - min_u64(run_time, event->time), NULL));
	TRY(abandon_wait(stage, thread));
	start_at_scheduler(stage, event);
	TRY(keep_sample(thread, event));
	thread->reported_time = event->time;
	thread->queued = *out;
	thread->state = out->flags & SWITCH_RUNNABLE ? THREAD_RUNNABLE : THREAD_BLOCKED;

	bool is_woken = thread->wake_up.count == out->count ||
			(thread->wake_up.count + 1 == out->count &&
			 event->time < wake_time + LONGEST_DEPARTURE);

	thread->wake_time = is_woken ? wake_time : 0;
	return NULL;
}

static struct error *note_step(struct off_cpu *stage, struct thread *thread,
			       const struct event *event)
{
	const struct record_switch *step = event->switch_step;
	bool is_same_wait = step->count == thread->switch_out.count;

	if (step->step == SWITCH_IN)
		return is_same_wait ? end_wait(stage, thread, event->time, step)
				    : abandon_wait(stage, thread);
	if (thread->state == THREAD_WOKEN)
		return NULL;
	thread->wake_up = *step;
	thread->wake_time = event->time;
	if (thread->state == THREAD_BLOCKED && is_same_wait)
		return begin_wake_up(stage, thread, event->time);
	return is_same_wait ? NULL : abandon_wait(stage, thread);
}

static struct error *note_switch(struct off_cpu *stage, struct event *event)
{
	struct thread *thread = hash_map_get(&stage->threads, event->tid);

	if (!thread) {
		cleanup_free struct thread *added = calloc(1, sizeof(*added));

		TRY_ALLOC(added && hash_map_put(&stage->threads, event->tid, added));
		thread = take(added);
	}
	return event->kind == EVENT_SAMPLE ? note_switch_out(stage, thread, event)
					   : note_step(stage, thread, event);
}

/*
 * Whether the event proves that its thread is on a CPU. A thread may be sampled in the kernel just
 * after the record that says it leaves. And a runtime's own samples are only roughly in order.
 */
static bool shows_running(const struct off_cpu *stage, const struct event *event)
{
	const struct sample *sample = &event->sample;

	return event->kind == EVENT_EXIT ||
	       (event->kind == EVENT_SAMPLE && !(sample->flags & SAMPLE_IN_KERNEL_MODE) &&
		stage->info->counters[sample->counter].kind == COUNTER_PERF_EVENT);
}

static struct error *note_running(struct off_cpu *stage, const struct event *event)
{
	struct thread *thread = hash_map_get(&stage->threads, event->tid);

	/* Its return went unreported. If records were lost, many other waits may lie between. */
	if (thread && thread->state != THREAD_RUNNING)
		TRY(thread->event.time < stage->loss_time
			    ? abandon_wait(stage, thread)
			    : end_wait(stage, thread, event->time, NULL));
	if (event->kind == EVENT_EXIT)
		thread_destroy(hash_map_remove(&stage->threads, event->tid));
	return NULL;
}

static bool forget_if_running(struct hash_entry *entry, void *context)
{
	bool is_running = ((struct thread *)entry->pointer)->state == THREAD_RUNNING;

	(void)context;
	if (is_running)
		thread_destroy(entry->pointer);
	return is_running;
}

static struct error *report_all(struct off_cpu *stage, uint64_t time)
{
	stage->last_report = time;
	hash_map_for_each(entry, &stage->threads)
		TRY(report_so_far(stage, entry->pointer, time));
	/* An exit may have been lost. */
	hash_map_remove_if(&stage->threads, forget_if_running, NULL);
	return NULL;
}

static struct error *follow(struct off_cpu *stage, struct event *event, bool is_switch)
{
	uint64_t time = min_u64(event->time, stage->span->end);

	if (time > stage->first_deadline)
		TRY(pass_deadlines(stage, time));
	stage->has_ended = time == stage->span->end;
	if (stage->has_ended)
		return report_all(stage, time);
	if (is_switch)
		return note_switch(stage, event);
	if (shows_running(stage, event))
		return note_running(stage, event);
	if (event->kind == EVENT_ROUND && (time >= stage->last_report + REPORT_INTERVAL ||
					   sink_ends_window(stage->sink.next, time)))
		return report_all(stage, time);
	return NULL;
}

static struct error *off_cpu_consume(struct sink *sink, struct event *event)
{
	struct off_cpu *stage = container_of(sink, struct off_cpu, sink);
	bool is_switch = event->kind == EVENT_SWITCH ||
			 (event->kind == EVENT_SAMPLE && event->sample.switch_out);

	if (event->kind == EVENT_TALLY && tally_is_of_lost_samples(event->tally.kind))
		stage->loss_time = clock_now();
	if (!stage->has_ended)
		TRY(follow(stage, event, is_switch));
	if (is_switch)
		return NULL;
	stage->now = max_u64(stage->now, event->time);
	return sink_consume(sink->next, event);
}

static struct error *off_cpu_begin(struct sink *sink, const struct stream_info *info)
{
	struct off_cpu *stage = container_of(sink, struct off_cpu, sink);

	stage->info = info;
	stage->counter = counter_find(info->counters, info->counter_count, COUNTER_OFF_CPU);
	stage->lock_counter = counter_find(info->counters, info->counter_count, COUNTER_LOCK);
	stage->last_report = info->anchor_time;
	return NULL;
}

static struct error *off_cpu_finish(struct sink *sink)
{
	struct off_cpu *stage = container_of(sink, struct off_cpu, sink);

	return stage->has_ended ? NULL : report_all(stage, stage->now);
}

static void off_cpu_destroy(struct sink *sink)
{
	struct off_cpu *stage = container_of(sink, struct off_cpu, sink);

	hash_map_for_each(entry, &stage->threads)
		thread_destroy(entry->pointer);
	hash_map_deinit(&stage->threads);
	vector_deinit(&stage->woken);
	free(stage);
}

struct error *off_cpu_stage_create(struct symbolizer *symbolizer, const struct sampled_span *span,
				   struct sink *next, struct sink **out)
{
	struct off_cpu stage = {
		.sink = SINK(next, .begin = off_cpu_begin, .consume = off_cpu_consume,
			     .finish = off_cpu_finish, .destroy = off_cpu_destroy),
		.symbolizer = symbolizer,
		.span = span,
	};

	return sink_create(&stage, sizeof(stage), out);
}
