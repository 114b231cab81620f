/*
 * Writes a profile for Mono's mprof-report. That knows one process, and no times for its code, so
 * each function gets an address of its own. It counts samples and has no periods, so the samples
 * are shared out again among the stacks, in proportion to their weights.
 */
#include "common/clock.h"
#include "common/hash_map.h"
#include "common/text.h"
#include "formats/exporter.h"
#include "formats/mlpd/format.h"

#define BUFFER_SIZE (64 << 10)
/* Each is written out, and a line of folded stacks can claim any number. */
#define MAX_SAMPLES 100000000
#define TIME_BUCKETS 2500
#define FUNCTION_SPACING 4096
#define METHOD_SIZE 16
/* mprof-report takes a time of 0 for none. */
#define FIRST_TIME SECOND

struct mlpd_writer {
	const struct view *view;
	const struct profile *profile;
	FILE *out;
	enum mlpd_sample_type type;
	uint64_t origin; /* the profile's time that becomes FIRST_TIME */

	struct mlpd_buffer_header header;
	struct buffer events;
	uint64_t time;
	uint64_t method;

	struct hash_map functions; /* that are defined */
	struct hash_map threads;   /* -> its name's string, plus 1 */
	uint64_t weight;           /* so far */
	uint64_t samples;
};

static void writer_deinit(struct mlpd_writer *writer)
{
	buffer_deinit(&writer->events);
	hash_map_deinit(&writer->functions);
	hash_map_deinit(&writer->threads);
}

static void flush_buffer(struct mlpd_writer *writer)
{
	writer->header.size = writer->events.size;
	fwrite(&writer->header, sizeof(writer->header), 1, writer->out);
	if (writer->events.size)
		fwrite(writer->events.data, 1, writer->events.size, writer->out);
	writer->events.size = 0;
	writer->header.time = writer->time;
	writer->header.method_base = writer->method;
}

static void begin_event(struct mlpd_writer *writer, enum mlpd_event type, uint64_t profile_time)
{
	uint64_t time = max_u64(profile_time, writer->origin) - writer->origin + FIRST_TIME;

	if (writer->events.size >= BUFFER_SIZE)
		flush_buffer(writer);
	/* Times may go back, as the difference wraps around. Mono's own files do that too. */
	buffer_u8(&writer->events, type);
	buffer_uleb128(&writer->events, time - writer->time);
	writer->time = time;
}

static uint64_t address_of(uint32_t function)
{
	return (function + UINT64_C(1)) * FUNCTION_SPACING;
}

static void add_method_pointer(struct mlpd_writer *writer, uint32_t function)
{
	uint64_t pointer = (function + UINT64_C(1)) * sizeof(uint32_t);

	buffer_sleb128(&writer->events, (int64_t)(pointer - writer->method));
	writer->method = pointer;
}

static bool is_managed(const struct profile *profile, uint32_t function)
{
	return function != PROFILE_TRUNCATED &&
	       profile_function_text(profile, function).kind == MODULE_JIT;
}

static void add_code(struct mlpd_writer *writer, uint64_t address, const char *name)
{
	buffer_sleb128(&writer->events, (int64_t)address);
	buffer_uleb128(&writer->events, address ? METHOD_SIZE : 0);
	buffer_string(&writer->events, name);
}

/* Stacks hold only methods, so a native function is also a method without code. */
static struct error *define_function(struct mlpd_writer *writer, uint32_t function)
{
	const struct profile *profile = writer->profile;
	CLEANUP(buffer_deinit) struct buffer name = {};
	bool has_code = is_managed(profile, function);

	if (hash_map_find(&writer->functions, function))
		return NULL;
	text_append_printable(&name, profile_function_text(profile, function).name);
	TRY_ALLOC(!name.failed && hash_map_insert(&writer->functions, function));
	begin_event(writer, MLPD_METHOD, writer->origin);
	add_method_pointer(writer, function);
	add_code(writer, has_code ? address_of(function) : 0, (char *)name.data);
	if (!has_code) {
		begin_event(writer, MLPD_NATIVE_SYMBOL, writer->origin);
		add_code(writer, address_of(function), (char *)name.data);
	}
	return NULL;
}

static struct error *define_functions(struct mlpd_writer *writer)
{
	const struct profile *profile = writer->profile;

	vector_for_each(entry, &profile->entries) {
		struct profile_stack stack = profile_stack(profile, entry->stack);

		if (!view_entry_weight(writer->view, writer->view->columns, entry))
			continue;
		for (size_t i = 0; i < stack.depth; i++)
			TRY(define_function(writer, profile_stack_function(profile, stack, i)));
	}
	return NULL;
}

static struct error *name_thread(struct mlpd_writer *writer, const struct profile_context *context,
				 uint64_t time)
{
	struct hash_entry *thread = hash_map_insert(&writer->threads, context->tid);
	CLEANUP(buffer_deinit) struct buffer name = {};

	TRY_ALLOC(thread);
	if (thread->number == context->thread_name + UINT64_C(1))
		return NULL;
	thread->number = context->thread_name + UINT64_C(1);
	text_append_printable(&name, profile_string(writer->profile, context->thread_name));
	TRY_ALLOC(!name.failed);
	begin_event(writer, MLPD_METADATA_NAME, time);
	buffer_u8(&writer->events, MLPD_THREAD);
	buffer_sleb128(&writer->events, context->tid);
	buffer_string(&writer->events, (char *)name.data);
	return NULL;
}

static void add_sample(struct mlpd_writer *writer, struct profile_stack stack, int tid,
		       uint64_t time)
{
	uint32_t leaf = profile_stack_function(writer->profile, stack, 0);
	size_t first = is_managed(writer->profile, leaf) ? 0 : 1;

	begin_event(writer, MLPD_SAMPLE, time);
	buffer_u8(&writer->events, writer->type);
	buffer_sleb128(&writer->events, tid);
	buffer_uleb128(&writer->events, 1);
	buffer_sleb128(&writer->events, (int64_t)address_of(leaf));
	buffer_uleb128(&writer->events, stack.depth - first);
	for (size_t i = first; i < stack.depth; i++)
		add_method_pointer(writer, profile_stack_function(writer->profile, stack, i));
}

static struct error *add_slice(struct mlpd_writer *writer, const struct profile_slice *slice)
{
	const struct profile *profile = writer->profile;
	const struct view *view = writer->view;
	const struct column *column = view->columns;
	const struct profile_entry *entry = &profile->entries.items[slice->entry];
	const struct profile_context *context = profile_context(profile, entry->context);
	uint64_t weight = view_weigh(view, view_amount(view, column, entry->event, slice->amount));

	if (!weight || !column->weight)
		return NULL;
	writer->weight = min_u64(writer->weight + weight, column->weight);

	unsigned __int128 scaled = (unsigned __int128)writer->weight * column->amount.samples;
	uint64_t due = (scaled + column->weight / 2) / column->weight;
	uint64_t time = slice->bucket * profile->timeline.bucket_width;

	TRY(name_thread(writer, context, time));
	for (; writer->samples < due; writer->samples++)
		add_sample(writer, profile_stack(profile, entry->stack), context->tid, time);
	return NULL;
}

static void add_pause(struct mlpd_writer *writer, const struct gc_pause *pause)
{
	static const enum mlpd_gc_step steps[] = { MLPD_GC_WORLD_STOPS, MLPD_GC_START, MLPD_GC_END,
						   MLPD_GC_WORLD_RUNS };

	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		begin_event(writer, MLPD_GC, pause->end_time - (i < 2 ? pause->duration : 0));
		buffer_u8(&writer->events, steps[i]);
		buffer_u8(&writer->events, min_u64(pause->generation, GC_GENERATIONS - 1));
	}
}

static void add_counter_value(struct buffer *out, const struct runtime_counter *counter)
{
	enum mlpd_counter_type type = counter->flags & MLPD_COUNTER_TYPE_MASK;

	buffer_u8(out, type);
	if (type == MLPD_COUNTER_DOUBLE)
		buffer_u64(out, counter->value);
	else if (type == MLPD_COUNTER_UNSIGNED || type == MLPD_COUNTER_UNSIGNED_LONG)
		buffer_uleb128(out, counter->value);
	else
		buffer_sleb128(out, (int64_t)counter->value);
}

/* This version has a byte for a counter's unit and one for its variance, which neither fits. */
static void add_counter(struct mlpd_writer *writer, uint32_t id)
{
	const struct runtime_summary *runtime = &writer->profile->runtime;
	const struct runtime_counter *counter = &runtime->counters.items[id];
	uint32_t section = counter->flags & MLPD_COUNTER_SECTION_MASK;
	uint32_t type = counter->flags & MLPD_COUNTER_TYPE_MASK;
	struct buffer *out = &writer->events;

	if (section == MLPD_SECTION_WITH_NAME || type == MLPD_COUNTER_STRING ||
	    type > MLPD_COUNTER_INTERVAL)
		return;
	begin_event(writer, MLPD_COUNTER_NAMES, writer->origin);
	buffer_uleb128(out, 1);
	buffer_uleb128(out, section);
	buffer_string(out, intern_get(&runtime->counter_names, id));
	buffer_append(out, (uint8_t[]){ type, 0, 0 }, 3);
	buffer_uleb128(out, id + 1);
	begin_event(writer, MLPD_COUNTER_VALUES, writer->profile->last_time);
	buffer_uleb128(out, id + 1);
	add_counter_value(out, counter);
	buffer_uleb128(out, 0);
}

static struct error *write_header(const struct mlpd_writer *writer)
{
	const struct profile *profile = writer->profile;
	CLEANUP(buffer_deinit) struct buffer header = {};
	int pid = profile->contexts.values.count ? profile_context(profile, 0)->pid : 0;

	mlpd_write_header(&header, MLPD_TYPED_VERSION, profile->has_wall_time ? writer->origin : 0,
			  pid > 0 ? pid : 0, profile_string(profile, profile->machine));
	TRY_ALLOC(!header.failed);
	fwrite(header.data, 1, header.size, writer->out);
	return NULL;
}

static enum mlpd_sample_type sample_type(const struct column *column)
{
	static const enum mlpd_sample_type types[] = {
		[ROLE_CYCLES] = MLPD_CYCLES,
		[ROLE_INSTRUCTIONS] = MLPD_INSTRUCTIONS,
		[ROLE_CACHE_REFERENCES] = MLPD_CACHE_REFERENCES,
		[ROLE_CACHE_MISSES] = MLPD_CACHE_MISSES,
		[ROLE_BRANCHES] = MLPD_BRANCHES,
		[ROLE_BRANCH_MISSES] = MLPD_BRANCH_MISSES,
	};
	/* Mono calls its own timer's samples cycles. */
	enum counter_role role =
		column->unit == UNIT_NANOSECONDS ? ROLE_CYCLES : column->first->info.role;

	return role < ARRAY_SIZE(types) ? types[role] : MLPD_UNKNOWN_TYPE;
}

static uint64_t find_origin(const struct profile *profile)
{
	uint64_t origin = profile->first_time ?: UINT64_MAX;

	vector_for_each(pause, &profile->runtime.pauses)
		origin = min_u64(origin, pause->end_time - pause->duration);
	return origin == UINT64_MAX ? 0 : origin;
}

static struct error *write_mlpd(const struct view *view, const struct export_options *options,
				FILE *out)
{
	const struct profile *profile = view->profile;
	CLEANUP(writer_deinit)
	struct mlpd_writer writer = {
		.view = view,
		.profile = profile,
		.out = out,
		.type = sample_type(view->columns),
		.origin = find_origin(profile),
		.header = { .magic = MLPD_BUFFER_MAGIC, .time = FIRST_TIME },
		.time = FIRST_TIME,
	};

	if (view->columns[0].amount.samples > MAX_SAMPLES)
		return error_create("an mlpd file lists each sample, and can have at most %d; "
				    "use --format pprof or folded",
				    MAX_SAMPLES);
	if (view_has_other_events(view))
		log_warning(options->logger,
			    "an mlpd file holds one event, here %s; -e picks another",
			    view->columns[0].name);
	if (writer.type == MLPD_UNKNOWN_TYPE && view->columns[0].weight)
		log_warning(options->logger,
			    "mlpd has no sample type for %s, so mprof-report will say 'unknown'",
			    view->columns[0].name);
	TRY(write_header(&writer));
	TRY(define_functions(&writer));
	vector_for_each(slice, &profile->timeline.slices) {
		if (slice->entry != HIDDEN_ENTRY)
			TRY(add_slice(&writer, slice));
	}
	vector_for_each(pause, &profile->runtime.pauses)
		add_pause(&writer, pause);
	for (uint32_t id = 0; id < profile->runtime.counters.count; id++)
		add_counter(&writer, id);
	if (profile->runtime.peak_heap_size) {
		begin_event(&writer, MLPD_HEAP_SIZE, profile->last_time);
		buffer_uleb128(&writer.events, profile->runtime.peak_heap_size);
	}
	TRY_ALLOC(!writer.events.failed);
	flush_buffer(&writer);
	return NULL;
}

const struct exporter mlpd_exporter = {
	.name = "mlpd",
	.extensions = (const char *const[]){ ".mlpd", NULL },
	.is_binary = true,
	.detail = DETAIL_PROCESS | DETAIL_THREAD,
	.max_time_buckets = TIME_BUCKETS,
	.write = write_mlpd,
};
