#include "pipeline/off_cpu.h"

#include <string.h>

#include "common/clock.h"
#include "common/hash_map.h"

#define REPORT_INTERVAL (5 * SECOND)
#define NAME_SIZE 32
#define TRACING_FRAMES 6

/* One for each blocked thread, so their number follows the machine's. */
struct wait {
	struct event event; /* its time is how far the wait has been reported */
	char thread_name[NAME_SIZE];
	char process_name[NAME_SIZE];
	uint64_t addresses[]; /* then the cgroup's path and the labels */
};

struct off_cpu {
	struct sink sink;
	struct symbolizer *symbolizer;
	const struct stream_info *info;
	uint32_t counter; /* this and the next are past the last if the stream has none */
	uint32_t lock_counter;
	struct hash_map waits; /* by tid */
	uint64_t now;
	uint64_t last_report;
};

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

static struct error *begin_wait(struct off_cpu *stage, struct event *event)
{
	start_at_scheduler(stage, event);
	const struct sample *sample = &event->sample;
	size_t stack_size = sample->depth * sizeof(uint64_t);
	size_t cgroup_size = sample->cgroup ? strlen(sample->cgroup) + 1 : 0;
	cleanup_free struct wait *wait =
		malloc(sizeof(*wait) + stack_size + cgroup_size + sample->labels.size);

	TRY_ALLOC(wait && hash_map_put(&stage->waits, event->tid, wait));
	struct sample *kept = &wait->event.sample;

	wait->event = *event;
	snprintf(wait->thread_name, NAME_SIZE, "%s", sample->thread_name);
	snprintf(wait->process_name, NAME_SIZE, "%s", sample->process_name);
	kept->thread_name = wait->thread_name;
	kept->process_name = wait->process_name;
	kept->addresses = memcpy(wait->addresses, sample->addresses, stack_size);
	if (sample->cgroup)
		kept->cgroup = memcpy(wait->addresses + sample->depth, sample->cgroup, cgroup_size);
	if (sample->labels.size)
		kept->labels.bytes = memcpy((char *)wait->addresses + stack_size + cgroup_size,
					    sample->labels.bytes, sample->labels.size);
	wait = NULL;
	return NULL;
}

static struct error *report_wait(struct off_cpu *stage, struct wait *wait)
{
	struct event event = wait->event;

	if (stage->now <= event.time)
		return NULL;
	event.sample.period = stage->now - event.time;
	event.time = wait->event.time = stage->now;
	event.sample.flags &= ~SAMPLE_BLOCKS;

	struct event for_lock = event;

	event.sample.data_address = 0;
	if (event.sample.counter == stage->counter)
		TRY(sink_consume(stage->sink.next, &event));
	for_lock.sample.counter = stage->lock_counter;
	if (!for_lock.sample.data_address || stage->lock_counter == stage->info->counter_count)
		return NULL;
	return sink_consume(stage->sink.next, &for_lock);
}

static struct error *report_waits(struct off_cpu *stage)
{
	stage->last_report = stage->now;
	hash_map_for_each(entry, &stage->waits)
		TRY(report_wait(stage, entry->pointer));
	return NULL;
}

static struct error *off_cpu_begin(struct sink *sink, const struct stream_info *info)
{
	struct off_cpu *stage = container_of(sink, struct off_cpu, sink);

	stage->info = info;
	stage->counter = counter_find(info->counters, info->counter_count, COUNTER_OFF_CPU);
	stage->lock_counter = counter_find(info->counters, info->counter_count, COUNTER_LOCK);
	return NULL;
}

static struct error *off_cpu_consume(struct sink *sink, struct event *event)
{
	struct off_cpu *stage = container_of(sink, struct off_cpu, sink);

	stage->now = max_u64(stage->now, event->time);
	if (!stage->last_report)
		stage->last_report = stage->now;
	if (event->kind == EVENT_ROUND && stage->now - stage->last_report >= REPORT_INTERVAL)
		TRY(report_waits(stage));
	if (event->kind != EVENT_SAMPLE && event->kind != EVENT_EXIT)
		return sink_consume(sink->next, event);

	const struct sample *sample = &event->sample;
	bool is_switch =
		event->kind == EVENT_SAMPLE && sample->flags & (SAMPLE_BLOCKS | SAMPLE_WAKE_UP);

	/*
	 * A thread may be sampled in the kernel just after the record that says it blocks. And a
	 * runtime's own samples are only roughly in order.
	 */
	if (event->kind == EVENT_SAMPLE && !is_switch &&
	    (sample->flags & SAMPLE_IN_KERNEL_MODE ||
	     stage->info->counters[sample->counter].kind != COUNTER_PERF_EVENT))
		return sink_consume(sink->next, event);

	/* If a waiting thread does anything but wake, its wake-up was lost. Drop that wait. */
	cleanup_free struct wait *wait = hash_map_remove(&stage->waits, event->tid);

	if (!is_switch)
		return sink_consume(sink->next, event);
	if (sample->flags & SAMPLE_BLOCKS)
		return begin_wait(stage, event);
	return wait ? report_wait(stage, wait) : NULL;
}

static struct error *off_cpu_finish(struct sink *sink)
{
	return report_waits(container_of(sink, struct off_cpu, sink));
}

static void off_cpu_destroy(struct sink *sink)
{
	struct off_cpu *stage = container_of(sink, struct off_cpu, sink);

	hash_map_free_all(&stage->waits);
	free(stage);
}

struct error *off_cpu_stage_create(struct symbolizer *symbolizer, struct sink *next,
				   struct sink **out)
{
	struct off_cpu stage = {
		.sink = SINK(next, .begin = off_cpu_begin, .consume = off_cpu_consume,
			     .finish = off_cpu_finish, .destroy = off_cpu_destroy),
		.symbolizer = symbolizer,
	};

	return sink_create(&stage, sizeof(stage), out);
}
