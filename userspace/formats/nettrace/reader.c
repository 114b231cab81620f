/*
 * Reads a .nettrace file. Its events are out of order and its names may all come last, so the whole
 * trace is first gathered in a compact form, and then sent in time order.
 */
#include <errno.h>

#include "common/clock.h"
#include "common/hash_map.h"
#include "common/intern.h"
#include "formats/file_counters.h"
#include "formats/nettrace/calls.h"
#include "formats/nettrace/clr.h"
#include "formats/nettrace/heap.h"
#include "formats/nettrace/universal.h"

#define THREAD_SAMPLE 0
#define PROCESS_INFO 1
#define MAX_SAMPLES 100000000
#define MAX_OTHER_EVENTS 10000000
#define MAX_PROCESSES 1000000
/* A longer gap between a thread's samples is time that it spent with no managed frame. */
#define LONGEST_PERIOD SECOND

struct stored_sample {
	uint64_t time;
	int pid;
	int thread;
	uint32_t stack;
	/* A sample of a thread has no period yet, and no labels. */
	uint64_t periods[MAX_COUNTERS_OF_KIND];
	uint32_t labels; /* in `names` */
	uint8_t counter;
	uint8_t truncation;
};

struct stored_event {
	struct event event;
	size_t position;
};

/* From version 6 on, a trace can hold many. */
struct process {
	int pid;
	const char *name;
	bool has_runtime;
	struct clr_decoder *decoder;
	struct clr_calls calls;
};

struct trace {
	struct sink sink; /* takes what the decoders make */
	struct nettrace_parser *parser;
	struct hash_map processes;
	struct process *process; /* of the event at hand */
	struct universal universal;
	struct file_counters counters;
	VECTOR(struct stored_sample) samples;
	VECTOR(struct stored_event) events;
	struct intern_table stacks;
	struct intern_table names;
	u64_vector addresses;
	struct hash_map thread_names;
	struct hash_map threads; /* -> the time of its last sample */
	struct buffer command;
};

static void trace_deinit(struct trace *trace)
{
	nettrace_parser_destroy(trace->parser);
	hash_map_for_each(entry, &trace->processes) {
		struct process *process = entry->pointer;

		clr_decoder_destroy(process->decoder);
		clr_calls_deinit(&process->calls);
	}
	hash_map_free_all(&trace->processes);
	universal_deinit(&trace->universal);
	vector_deinit(&trace->samples);
	vector_deinit(&trace->events);
	intern_table_deinit(&trace->stacks);
	intern_table_deinit(&trace->names);
	vector_deinit(&trace->addresses);
	hash_map_deinit(&trace->thread_names);
	hash_map_deinit(&trace->threads);
	buffer_deinit(&trace->command);
}

static struct error *store_sample(struct trace *trace, const struct event *event)
{
	const struct sample *sample = &event->sample;
	struct stored_sample stored = {
		.time = event->time,
		.pid = trace->process->pid,
		.thread = event->tid ?: trace->process->pid,
		.stack =
			intern(&trace->stacks, sample->addresses, sample->depth * sizeof(uint64_t)),
		.periods = { sample->period, sample->group_size ? sample->group_periods[1] : 0 },
		.labels = intern(&trace->names, sample->labels.bytes ?: "", sample->labels.size),
		.counter = sample->counter,
		.truncation = sample->truncation,
	};

	if (trace->samples.count == MAX_SAMPLES)
		return error_create("more than %d samples", MAX_SAMPLES);
	TRY_ALLOC(stored.stack != INTERN_FAILED && stored.labels != INTERN_FAILED &&
		  vector_push(&trace->samples, stored));
	trace->counters.is_used[sample->counter] = true;
	return NULL;
}

static struct error *store_event(struct sink *sink, struct event *event)
{
	struct trace *trace = container_of(sink, struct trace, sink);

	if (event->kind == EVENT_SAMPLE)
		return store_sample(trace, event);
	if (event->kind == EVENT_CODE_LOAD) {
		/* The rundown has this method with its size. */
		if (!event->code.size)
			return NULL;
		TRY_ALLOC(event->code.name = intern_copy(&trace->names, event->code.name));
		if (event->code.variant)
			TRY_ALLOC(event->code.variant =
					  intern_copy(&trace->names, event->code.variant));
		event->code.is_late = false;
	} else if (event->kind == EVENT_RUNTIME) {
		uint32_t detail = intern(&trace->names, event->runtime.detail ?: "",
					 event->runtime.detail_size);

		TRY_ALLOC(detail != INTERN_FAILED);
		event->runtime.detail = intern_get(&trace->names, detail);
		TRY_ALLOC(event->runtime.name = intern_copy(&trace->names, event->runtime.name));
	} else if (event->kind == EVENT_NAME) {
		TRY_ALLOC(trace->process->name = intern_copy(&trace->names, event->name.text));
		return NULL;
	}
	event->pid = event->pid ?: trace->process->pid;
	if (trace->events.count == MAX_OTHER_EVENTS)
		return error_create("more than %d methods and runtime events", MAX_OTHER_EVENTS);
	TRY_ALLOC(
		vector_push(&trace->events, (struct stored_event){ *event, trace->events.count }));
	return NULL;
}

static struct error *store_thread_sample(struct trace *trace, struct nettrace_event *source)
{
	struct event event = { .tid = (int)(source->thread & INT32_MAX), .time = source->time };

	if (source->provider == NETTRACE_UNIVERSAL_EVENTS) {
		uint64_t value = cursor_uleb128(&source->payload);

		event.sample.counter =
			source->id == UNIVERSAL_CPU ? FILE_CPU_SAMPLES : FILE_OFF_CPU;
		event.sample.period =
			source->id == UNIVERSAL_CPU
				? value
				: (__uint128_t)value * SECOND / source->ticks_per_second;
		if (!event.sample.period)
			return NULL;
	}
	if (*source->thread_name) {
		const char *name = intern_copy(&trace->names, source->thread_name);

		TRY_ALLOC(name && hash_map_put(&trace->thread_names, event.tid, (void *)name));
	}
	TRY(nettrace_read_stack(source, &trace->addresses, &event.sample));
	return store_sample(trace, &event);
}

/* The program's file name, from a command line of Linux or of Windows. */
static struct error *name_process(struct trace *trace, struct cursor *payload)
{
	const char *line = text_read_utf16(payload, &trace->command);
	bool is_quoted = line[0] == '"';
	const char *end = strchrnul(line + is_quoted, is_quoted ? '"' : ' ');
	const char *start = end;

	while (start > line && !strchr("/\\\"", start[-1]))
		start--;
	if (start == end)
		return NULL;
	uint32_t id = intern(&trace->names, start, end - start);

	TRY_ALLOC(id != INTERN_FAILED);
	trace->process->name = intern_get(&trace->names, id);
	return NULL;
}

static struct error *choose_process(struct trace *trace, int pid)
{
	trace->process = hash_map_get(&trace->processes, pid);
	if (trace->process)
		return NULL;
	if (trace->processes.count == MAX_PROCESSES)
		return error_create("more than %d processes", MAX_PROCESSES);
	cleanup_free struct process *process = malloc(sizeof(*process));

	TRY_ALLOC(process && hash_map_put(&trace->processes, pid, process));
	*process = (struct process){ pid, .calls = { &trace->sink, trace->counters.all,
						     ARRAY_SIZE(trace->counters.all) } };
	trace->process = take(process);
	return clr_decoder_create(&trace->sink, &trace->process->decoder);
}

static struct error *handle_event(void *context, struct nettrace_event *event)
{
	struct trace *trace = context;

	TRY(choose_process(trace, event->pid));
	if (event->provider == NETTRACE_UNIVERSAL_SYSTEM)
		return universal_add(&trace->universal, event);
	if (event->provider == NETTRACE_UNIVERSAL_EVENTS)
		return event->id ? store_thread_sample(trace, event) : NULL;
	trace->process->has_runtime |= event->provider != NETTRACE_OTHER;
	if (event->provider == NETTRACE_SAMPLER && event->id == THREAD_SAMPLE)
		return store_thread_sample(trace, event);
	if (event->provider == NETTRACE_EVENTPIPE && event->id == PROCESS_INFO)
		return name_process(trace, &event->payload);
	return clr_calls_add(&trace->process->calls, event)
		       ?: clr_decoder_add(trace->process->decoder, event);
}

static struct error *feed(void *parser, const void *bytes, size_t size)
{
	return nettrace_parser_feed(parser, bytes, size);
}

static struct error *gather(struct trace *trace, struct reader_input *input)
{
	struct error *error =
		reader_feed(input, feed, trace->parser) ?: nettrace_parser_finish(trace->parser);
	bool has_more;

	if (error && (error->code != EBADMSG || !nettrace_parser_header(trace->parser)))
		return error_wrap(error, "%s", input->path);
	if (error) {
		log_warning(input->logger,
			    "%s: %s; using the events before it, which may lack the method names "
			    "that come last",
			    input->path, error->message);
		error_destroy(error);
	}
	hash_map_for_each(entry, &trace->processes) {
		trace->process = entry->pointer;
		TRY(clr_decoder_settle(trace->process->decoder, UINT64_MAX));
		TRY(clr_decoder_announce_listed(trace->process->decoder, 0, SIZE_MAX, &has_more));
	}
	return NULL;
}

static int compare_samples(const void *left, const void *right)
{
	const struct stored_sample *a = left;
	const struct stored_sample *b = right;

	return compare_u64(a->time, b->time) ?: compare_u64(a->thread, b->thread);
}

static int compare_events(const void *left, const void *right)
{
	const struct stored_event *a = left;
	const struct stored_event *b = right;

	return compare_u64(a->event.time, b->event.time) ?: compare_u64(a->position, b->position);
}

/* A runtime's own trace has no mappings, so all of memory starts as the JIT's. */
static struct error *send_process(const struct process *process, uint64_t time, struct sink *sink)
{
	const char *runtime = process->has_runtime ? "dotnet" : NULL;
	struct event events[] = {
		{ .kind = EVENT_NAME, .name = { process->name ?: runtime ?: "", .is_exec = true } },
		{ .kind = EVENT_MAPPING, .mapping = { .size = INT64_MAX, .path = "//anon" } },
		{ .kind = EVENT_TRAITS, .traits.runtime = runtime },
	};

	for (size_t i = 0; i < ARRAY_SIZE(events); i++) {
		events[i].pid = events[i].tid = process->pid;
		events[i].cpu = UNKNOWN_CPU;
		events[i].time = time;
		TRY(sink_consume(sink, &events[i]));
	}
	return NULL;
}

/* The sampler falls well short of its stated rate, so a period is the time that really passed. */
static uint64_t take_period(const struct trace *trace, uint64_t *last_time, uint64_t time)
{
	uint64_t period = time - *last_time;

	if (!*last_time || !period || period > LONGEST_PERIOD)
		period = nettrace_parser_header(trace->parser)->sample_interval ?: MILLISECOND;
	*last_time = time;
	return period;
}

static struct error *send_sample(struct trace *trace, const struct stored_sample *sample,
				 struct sink *sink)
{
	const struct interned *stack = &trace->stacks.values.items[sample->stack];
	const struct interned *labels = &trace->names.values.items[sample->labels];
	bool is_new = !hash_map_find(&trace->threads, sample->thread);
	struct hash_entry *last = hash_map_insert(&trace->threads, sample->thread);
	struct event event = {
		.pid = sample->pid,
		.tid = sample->thread,
		.cpu = UNKNOWN_CPU,
		.time = sample->time,
	};

	TRY_ALLOC(last);
	/* A browser's coarse clock can make its runtime take a flood of samples at one instant. */
	if (sample->counter == FILE_SAMPLES && last->number == sample->time)
		return NULL;
	if (is_new && sample->thread != sample->pid) {
		struct event birth = event;

		birth.kind = EVENT_FORK;
		birth.fork.parent_pid = birth.fork.parent_tid = sample->pid;
		TRY(sink_consume(sink, &birth));
		birth.kind = EVENT_NAME;
		birth.name =
			(typeof(birth.name)){ hash_map_get(&trace->thread_names, sample->thread) };
		if (birth.name.text)
			TRY(sink_consume(sink, &birth));
	}
	event.kind = EVENT_SAMPLE;
	event.sample = (struct sample){
		.labels = { labels->data, labels->size },
		.addresses = stack->data,
		.depth = stack->size / sizeof(uint64_t),
		.truncation = sample->truncation,
	};
	while (event.sample.kernel_depth < event.sample.depth &&
	       universal_is_in_kernel(event.sample.addresses[event.sample.kernel_depth]))
		event.sample.kernel_depth++;
	event.sample.flags = event.sample.kernel_depth ? SAMPLE_IN_KERNEL_MODE : 0;
	file_counters_weigh(&trace->counters, sample->counter, sample->periods, &event.sample);
	if (!event.sample.period)
		event.sample.period = take_period(trace, &last->number, sample->time);
	return sink_consume(sink, &event);
}

static struct error *send_in_order(struct trace *trace, struct sink *sink)
{
	const struct nettrace_header *header = nettrace_parser_header(trace->parser);
	const struct stored_sample *samples = trace->samples.items;
	uint64_t start = header->time;
	size_t sent = 0;

	vector_sort(&trace->events, compare_events);
	vector_sort(&trace->samples, compare_samples);
	if (samples)
		start = min_u64(start, samples[0].time);
	hash_map_for_each(entry, &trace->processes)
		TRY(send_process(entry->pointer, start, sink));
	vector_for_each(stored, &trace->events) {
		struct event *event = &stored->event;

		while (samples && sent < trace->samples.count && samples[sent].time < event->time)
			TRY(send_sample(trace, &samples[sent++], sink));
		event->time = max_u64(event->time, start);
		event->tid = event->tid > 0 ? event->tid : event->pid;
		event->cpu = UNKNOWN_CPU;
		TRY(sink_consume(sink, event));
	}
	while (samples && sent < trace->samples.count)
		TRY(send_sample(trace, &samples[sent++], sink));
	return sink_tally(sink, samples ? samples[sent - 1].time : start,
			  (struct tally){ .kind = TALLY_LOST_RUNTIME,
					  .amount = nettrace_parser_take_lost(trace->parser) });
}

static struct error *read_nettrace(struct reader_input *input, struct sink *sink)
{
	CLEANUP(trace_deinit)
	struct trace trace = { .sink = SINK(NULL, .consume = store_event) };

	trace.universal = (struct universal){ &trace.sink, input->symbolizer };
	TRY(nettrace_parser_create(handle_event, &trace, &trace.parser));
	file_counters_init(&trace.counters);
	TRY(gather(&trace, input));

	const struct nettrace_header *header = nettrace_parser_header(trace.parser);
	const struct counter_info counter = {
		.name = "wall-clock",
		.attr = { .type = PERF_TYPE_SOFTWARE,
			  .config = PERF_COUNT_SW_CPU_CLOCK,
			  .sample_period = header->sample_interval },
		.kind = COUNTER_WALL_CLOCK,
		.unit = UNIT_NANOSECONDS,
	};
	const struct stream_info info = {
		.counters = trace.counters.used,
		.counter_count = file_counters_settle(&trace.counters, &counter),
		.cpu_count = header->cpu_count,
		.anchor_time = header->wall_time ? header->time : 0,
		.anchor_wall_time = header->wall_time,
	};

	input->has_own_names = true;
	TRY(sink_begin(sink, &info));
	TRY(send_in_order(&trace, sink));
	return sink_finish(sink);
}

const struct reader nettrace_reader = {
	.name = "nettrace",
	.recognizes = nettrace_recognizes,
	.read = read_nettrace,
	.read_heap = nettrace_read_heap,
};
