#include "formats/mlpd/log.h"

#include "common/clock.h"

#define MAX_FRAMES 32000000
#define CALL_TIME_STEP (10 * MILLISECOND)
#define MAX_SAMPLES 100000000
#define MAX_OTHER_EVENTS 10000000
#define HELPER_WITH_NAME 5
/* An exception is mostly made just before it is thrown. */
#define ALLOCATIONS_SEARCHED 64

/*
 * The events that are only stepped over. Fields are b for a byte, n for a number, m for a method, s
 * for a string, M for a count of methods, and N or P for a count of numbers or of pairs of them.
 */
static const struct skipped_event {
	uint8_t type;
	uint8_t first_version;
	uint8_t last_version;
	const char *fields;
} skipped_events[] = {
	{ 0x31, 13, 17, "N" },   /* moved objects */
	{ 0x41, 13, 17, "nnn" }, /* GC handles */
	{ 0x51, 13, 17, "nn" },   { 0x61, 13, 17, "nnnM" },  { 0x71, 13, 17, "nnM" },
	{ 0x81, 13, 17, "" }, /* finalizers */
	{ 0x91, 13, 17, "" },     { 0xa1, 13, 17, "n" },     { 0xb1, 13, 17, "n" },
	{ 0x14, 13, 13, "bnm" },                        /* exception handlers */
	{ 0x14, 14, 17, "bnmn" }, { 0x06, 13, 17, "" }, /* heap shots, unless they are wanted */
	{ 0x16, 13, 17, "" },     { 0x26, 13, 15, "nnnP" },  { 0x26, 16, 17, "nnnbP" },
	{ 0x36, 15, 17, "P" },    { 0x46, 15, 17, "nnbns" }, { 0x56, 15, 17, "n" },
	{ 0x27, 13, 15, "nnns" }, /* native libraries */
	{ 0x0a, 13, 17, "b" },    /* synchronisation points */
	{ 0x1a, 16, 17, "s" },    /* the runtime's AOT id */
};

struct decoder {
	struct mlpd_log *log;
	struct cursor *cursor;
	struct mlpd_buffer_header state; /* its time and its method move with each event */
};

void mlpd_log_deinit(struct mlpd_log *log)
{
	vector_deinit(&log->methods);
	vector_deinit(&log->functions);
	vector_deinit(&log->samples);
	vector_deinit(&log->events);
	intern_table_deinit(&log->stacks);
	intern_table_deinit(&log->names);
	hash_map_deinit(&log->class_names);
	hash_map_deinit(&log->vtables);
	hash_map_deinit(&log->waits);
	mlpd_calls_deinit(&log->calls);
	vector_deinit(&log->frames);
}

const char *mlpd_type_name(const void *context, uint64_t type)
{
	const struct mlpd_log *log = context;
	const struct hash_entry *vtable = hash_map_find(&log->vtables, type);
	const struct hash_entry *name =
		hash_map_find(&log->class_names, vtable ? vtable->number : type);

	return name ? intern_get(&log->names, name->number) : NULL;
}

static struct error *store(struct hash_map *map, uint64_t key, uint64_t value)
{
	if (map->count == MAX_OTHER_EVENTS)
		return error_create("more than %d classes or threads", MAX_OTHER_EVENTS);
	struct hash_entry *entry = hash_map_insert(map, key);

	TRY_ALLOC(entry);
	entry->number = value;
	return NULL;
}

static uint64_t read_pointer(struct decoder *decoder)
{
	return (decoder->state.pointer_base + cursor_sleb128(decoder->cursor)) &
	       decoder->log->pointer_mask;
}

static uint64_t read_method(struct decoder *decoder)
{
	return (decoder->state.method_base += cursor_sleb128(decoder->cursor)) &
	       decoder->log->pointer_mask;
}

static void skip_fields(struct decoder *decoder, const char *fields);

static void skip_list(struct decoder *decoder, const char *fields)
{
	for (uint64_t left = cursor_uleb128(decoder->cursor); left && !decoder->cursor->failed;
	     left--)
		skip_fields(decoder, fields);
}

static void skip_fields(struct decoder *decoder, const char *fields)
{
	for (; *fields; fields++) {
		if (*fields == 'b')
			cursor_u8(decoder->cursor);
		else if (*fields == 'n')
			cursor_uleb128(decoder->cursor);
		else if (*fields == 'm')
			read_method(decoder);
		else if (*fields == 's')
			cursor_string(decoder->cursor);
		else
			skip_list(decoder, *fields == 'M' ? "m" : *fields == 'N' ? "n" : "nn");
	}
}

static void skip_event(struct decoder *decoder, uint8_t type)
{
	uint8_t version = decoder->log->version;

	for (size_t i = 0; i < ARRAY_SIZE(skipped_events); i++) {
		const struct skipped_event *event = &skipped_events[i];

		if (event->type == type && version >= event->first_version &&
		    version <= event->last_version) {
			skip_fields(decoder, event->fields);
			return;
		}
	}
	decoder->cursor->failed = true;
}

static void skip_helper_code(struct decoder *decoder)
{
	/* The kinds were numbered from 1 before version 14. */
	int kind = cursor_u8(decoder->cursor) - (decoder->log->version < 14);

	skip_fields(decoder, kind == HELPER_WITH_NAME ? "nns" : "nn");
}

static void skip_counter_names(struct decoder *decoder)
{
	struct cursor *cursor = decoder->cursor;

	for (uint64_t left = cursor_uleb128(cursor); left && !cursor->failed; left--) {
		skip_fields(decoder, cursor_uleb128(cursor) == MLPD_SECTION_WITH_NAME ? "ss" : "s");
		skip_fields(decoder, decoder->log->version < 15 ? "bbbn" : "nnnn");
	}
}

static void skip_counter_values(struct decoder *decoder)
{
	struct cursor *cursor = decoder->cursor;

	while (cursor_uleb128(cursor)) {
		uint64_t type = cursor_uleb128(cursor);

		if (type == MLPD_COUNTER_DOUBLE)
			cursor_u64(cursor);
		else if (type != MLPD_COUNTER_STRING)
			cursor_uleb128(cursor);
		else if (cursor_u8(cursor))
			cursor_string(cursor);
	}
}

static struct error *add_event(struct decoder *decoder, struct mlpd_runtime_event event)
{
	struct mlpd_log *log = decoder->log;

	if (decoder->cursor->failed)
		return NULL;
	if (log->events.count == MAX_OTHER_EVENTS)
		return error_create("more than %d runtime events", MAX_OTHER_EVENTS);
	event.time = decoder->state.time;
	event.thread = event.thread ?: decoder->state.thread;
	event.position = log->events.count;
	TRY_ALLOC(event.runtime.name = intern_copy(&log->names, event.runtime.name ?: ""));
	TRY_ALLOC(vector_push(&log->events, event));
	return NULL;
}

static struct error *add_gc_step(struct decoder *decoder)
{
	struct mlpd_runtime_event event = { .runtime.kind = RUNTIME_GC };

	event.gc_step = cursor_u8(decoder->cursor);
	event.runtime.value = cursor_u8(decoder->cursor);
	if (event.gc_step == MLPD_GC_WORLD_RUNS && decoder->log->heap)
		mlpd_heap_note_world_runs(decoder->log->heap, &decoder->state);
	if (event.gc_step != MLPD_GC_END && event.gc_step != MLPD_GC_WORLD_RUNS &&
	    event.gc_step != MLPD_GC_WORLD_STOPS)
		return NULL;
	return add_event(decoder, event);
}

static struct error *add_heap_size(struct decoder *decoder)
{
	struct mlpd_runtime_event event = { .runtime.kind = RUNTIME_HEAP_SIZE };

	event.runtime.value = cursor_uleb128(decoder->cursor);
	return add_event(decoder, event);
}

static struct error *add_metadata(struct decoder *decoder, uint8_t type)
{
	/* Each kind's unload, or a thread's end, is the next in the enum. */
	static const enum runtime_event_kind loads[] = {
		[MLPD_CLASS] = RUNTIME_CLASS_LOAD,       [MLPD_IMAGE] = RUNTIME_IMAGE_LOAD,
		[MLPD_ASSEMBLY] = RUNTIME_ASSEMBLY_LOAD, [MLPD_DOMAIN] = RUNTIME_DOMAIN_LOAD,
		[MLPD_THREAD] = RUNTIME_THREAD_START,    [MLPD_CONTEXT] = RUNTIME_CONTEXT_LOAD,
	};
	struct cursor *cursor = decoder->cursor;
	uint8_t version = decoder->log->version;
	uint8_t kind = cursor_u8(cursor);
	uint64_t pointer = read_pointer(decoder);
	struct mlpd_runtime_event event = { .thread = kind == MLPD_THREAD ? pointer : 0 };

	if (kind < MLPD_CLASS || kind >= MLPD_VTABLE) {
		cursor->failed |= kind != MLPD_VTABLE;
		read_pointer(decoder); /* the domain */
		return store(&decoder->log->vtables, pointer, read_pointer(decoder));
	}
	if (kind == MLPD_CLASS || kind == MLPD_CONTEXT || (kind == MLPD_ASSEMBLY && version > 13))
		read_pointer(decoder);
	if (kind <= MLPD_ASSEMBLY || (kind != MLPD_CONTEXT && type == MLPD_METADATA_NAME))
		event.runtime.name = cursor_string(cursor);
	if (kind == MLPD_CLASS) {
		uint32_t name = intern_string(&decoder->log->names, event.runtime.name);

		TRY_ALLOC(name != INTERN_FAILED);
		TRY(store(&decoder->log->class_names, pointer, name));
	}
	/* An image's unload has no MVID, whatever mprof-report expects. */
	if (kind == MLPD_IMAGE && type == MLPD_METADATA_LOAD && version >= 16)
		cursor_string(cursor);
	if (type == MLPD_METADATA_NAME && kind != MLPD_THREAD)
		return NULL;
	event.runtime.kind = type == MLPD_METADATA_NAME
				     ? RUNTIME_THREAD_NAME
				     : loads[kind] + (type == MLPD_METADATA_UNLOAD);
	return add_event(decoder, event);
}

static struct error *add_code(struct decoder *decoder, uint64_t pointer, mlpd_code_vector *list)
{
	struct mlpd_code code = { .pointer = pointer, .time = decoder->state.time };

	code.start = read_pointer(decoder);
	code.size = cursor_uleb128(decoder->cursor);
	code.name = cursor_string(decoder->cursor);
	if (decoder->cursor->failed)
		return NULL;
	if (list->count == MAX_OTHER_EVENTS)
		return error_create("more than %d methods", MAX_OTHER_EVENTS);
	TRY_ALLOC((code.name = intern_copy(&decoder->log->names, code.name)) &&
		  vector_push(list, code));
	if (!pointer || !code.size)
		return NULL;
	return add_event(decoder, (struct mlpd_runtime_event){ .runtime = { .kind = RUNTIME_JIT,
									    .value = code.size,
									    .name = code.name } });
}

static struct error *read_stack(struct decoder *decoder)
{
	u64_vector *frames = &decoder->log->frames;
	struct cursor *cursor = decoder->cursor;

	TRY_ALLOC(vector_reserve(frames, LARGEST_MAX_STACK));
	for (uint64_t i = 0, count = cursor_uleb128(cursor); i < count && !cursor->failed; i++) {
		uint64_t method = read_method(decoder);

		if (i < LARGEST_MAX_STACK)
			frames->items[frames->count++] = method;
	}
	return NULL;
}

/* Its stack is in the log's `frames`. */
static struct error *store_sample(struct decoder *decoder, struct mlpd_sample sample)
{
	struct mlpd_log *log = decoder->log;

	if (decoder->cursor->failed || log->heap)
		return NULL;
	if (log->samples.count == MAX_SAMPLES)
		return error_create("more than %d samples", MAX_SAMPLES);
	/* A log of calls leaves out the stacks of other events. */
	if (!log->frames.count && sample.counter != FILE_SAMPLES) {
		TRY(mlpd_calls_stack(&log->calls, sample.thread, &log->frames));
		sample.is_from_calls = true;
	}
	sample.time = decoder->state.time;
	size_t known_stacks = log->stacks.values.count;

	sample.stack = intern(&log->stacks, log->frames.items ?: &sample.time,
			      log->frames.count * sizeof(uint64_t));
	TRY_ALLOC(sample.stack != INTERN_FAILED && vector_push(&log->samples, sample));
	log->counters.is_used[sample.counter] = true;
	log->frame_count += sample.stack == known_stacks ? log->frames.count : 0;
	return log->frame_count <= MAX_FRAMES
		       ? NULL
		       : error_create("more than %d frames in its different stacks", MAX_FRAMES);
}

static struct error *add_sample(struct decoder *decoder)
{
	struct mlpd_sample sample = { .period = 1 };
	struct cursor *cursor = decoder->cursor;
	struct mlpd_log *log = decoder->log;
	uint8_t type = log->version <= MLPD_TYPED_VERSION ? cursor_u8(cursor) : MLPD_UNKNOWN_TYPE;

	sample.thread = read_pointer(decoder);
	/* There is room for a native stack, but Mono writes only its leaf. */
	for (uint64_t i = 0, count = cursor_uleb128(cursor); i < count && !cursor->failed; i++) {
		uint64_t address = read_pointer(decoder);

		sample.address = i ? sample.address : address;
	}
	TRY(read_stack(decoder));
	if (!cursor->failed)
		log->sample_type = type;
	return store_sample(decoder, sample);
}

/* Unlike a sample's, its stack is written root first. */
static struct error *read_call_stack(struct decoder *decoder, bool has_stack)
{
	u64_vector *frames = &decoder->log->frames;

	if (has_stack)
		TRY(read_stack(decoder));
	for (size_t i = 0; i < frames->count / 2; i++) {
		uint64_t outer = frames->items[i];

		frames->items[i] = frames->items[frames->count - 1 - i];
		frames->items[frames->count - 1 - i] = outer;
	}
	return NULL;
}

static struct error *add_allocation(struct decoder *decoder, bool has_stack)
{
	struct mlpd_sample sample = { .thread = decoder->state.thread,
				      .counter = FILE_ALLOCATIONS };

	sample.type = read_pointer(decoder);
	sample.address = mlpd_read_object(&decoder->state, decoder->cursor);
	sample.period = cursor_uleb128(decoder->cursor);
	return read_call_stack(decoder, has_stack) ?: store_sample(decoder, sample);
}

/* A throw names only its object, so its type is known only if allocations were logged too. */
static struct error *add_throw(struct decoder *decoder, bool has_stack)
{
	const struct mlpd_log *log = decoder->log;
	struct mlpd_sample sample = { .thread = decoder->state.thread,
				      .counter = FILE_EXCEPTIONS,
				      .period = 1 };

	sample.address = mlpd_read_object(&decoder->state, decoder->cursor);
	for (size_t i = log->samples.count;
	     i-- && log->samples.count - i <= ALLOCATIONS_SEARCHED && !sample.type;)
		sample.type = log->samples.items[i].address == sample.address
				      ? log->samples.items[i].type
				      : 0;
	return read_call_stack(decoder, has_stack) ?: store_sample(decoder, sample);
}

static struct error *add_monitor_step(struct decoder *decoder, bool has_stack)
{
	struct mlpd_log *log = decoder->log;
	struct mlpd_sample sample = { .thread = decoder->state.thread, .counter = FILE_LOCKS };
	uint8_t step = cursor_u8(decoder->cursor);
	struct hash_entry *wait = hash_map_find(&log->waits, sample.thread);

	decoder->cursor->failed |= log->version <= MLPD_TYPED_VERSION;
	sample.address = mlpd_read_object(&decoder->state, decoder->cursor);
	TRY(read_call_stack(decoder, has_stack));
	if (decoder->cursor->failed || log->heap)
		return NULL;
	if (step == MLPD_MONITOR_CONTENDED)
		return store(&log->waits, sample.thread, log->samples.count)
			       ?: store_sample(decoder, sample);
	if (wait && decoder->state.time > log->samples.items[wait->number].time)
		log->samples.items[wait->number].period =
			decoder->state.time - log->samples.items[wait->number].time;
	hash_map_remove_entry(&log->waits, wait);
	return NULL;
}

/* Makes one sample for each stack that has run since the last time. */
static struct error *store_call_times(struct decoder *decoder)
{
	struct mlpd_log *log = decoder->log;
	struct decoder whole = { log, &(struct cursor){}, decoder->state };
	struct mlpd_sample sample = { .thread = decoder->state.thread,
				      .counter = FILE_CALL_TIME,
				      .is_from_calls = true };

	log->calls_stored_at = decoder->state.time;
	while (log->calls.timed.count) {
		TRY(mlpd_calls_take(&log->calls, &log->frames, &sample.period));
		TRY(store_sample(&whole, sample));
	}
	return NULL;
}

static struct error *add_call_step(struct decoder *decoder, bool enters)
{
	uint64_t method = read_method(decoder);

	if (decoder->cursor->failed || decoder->log->heap)
		return NULL;
	TRY(mlpd_calls_add(&decoder->log->calls, decoder->state.thread, decoder->state.time, method,
			   enters));
	return decoder->state.time - decoder->log->calls_stored_at < CALL_TIME_STEP
		       ? NULL
		       : store_call_times(decoder);
}

static struct error *decode_event(struct decoder *decoder)
{
	uint8_t type = cursor_u8(decoder->cursor);

	decoder->state.time += cursor_uleb128(decoder->cursor);
	decoder->log->frames.count = 0;
	if (decoder->log->heap && (type & 0xf) == MLPD_HEAP_START &&
	    type <= MLPD_HEAP_ROOT_RANGE_END)
		return mlpd_heap_add(decoder->log->heap, type, decoder->log->version,
				     &decoder->state, decoder->cursor);
	switch (type) {
	case MLPD_ALLOCATION:
	case MLPD_ALLOCATION_WITH_STACK:
		return add_allocation(decoder, type == MLPD_ALLOCATION_WITH_STACK);
	case MLPD_THROW:
	case MLPD_THROW_WITH_STACK:
		return add_throw(decoder, type == MLPD_THROW_WITH_STACK);
	case MLPD_MONITOR:
	case MLPD_MONITOR_WITH_STACK:
		return add_monitor_step(decoder, type == MLPD_MONITOR_WITH_STACK);
	case MLPD_ENTER:
	case MLPD_LEAVE:
	case MLPD_LEAVE_BY_THROW:
		return add_call_step(decoder, type == MLPD_ENTER);
	case MLPD_SAMPLE:
		return add_sample(decoder);
	case MLPD_METHOD:
		return add_code(decoder, read_method(decoder), &decoder->log->methods);
	case MLPD_NATIVE_SYMBOL:
		return add_code(decoder, 0, &decoder->log->functions);
	case MLPD_GC:
		return add_gc_step(decoder);
	case MLPD_HEAP_SIZE:
		return add_heap_size(decoder);
	case MLPD_METADATA_NAME:
	case MLPD_METADATA_LOAD:
	case MLPD_METADATA_UNLOAD:
		return add_metadata(decoder, type);
	case MLPD_HELPER_CODE:
		skip_helper_code(decoder);
		break;
	case MLPD_COUNTER_NAMES:
		skip_counter_names(decoder);
		break;
	case MLPD_COUNTER_VALUES:
		skip_counter_values(decoder);
		break;
	default:
		skip_event(decoder, type);
	}
	return NULL;
}

struct error *mlpd_log_add(struct mlpd_log *log, const struct mlpd_buffer_header *header,
			   struct cursor *events)
{
	struct decoder decoder = { log, events, *header };

	while (cursor_remaining(events)) {
		size_t start = events->position;

		TRY(decode_event(&decoder));
		if (events->failed)
			events->position = start;
	}
	return store_call_times(&decoder);
}
