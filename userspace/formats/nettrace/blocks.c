#include "formats/nettrace/blocks.h"

#include <errno.h>
#include <inttypes.h>

#include "common/clock.h"

/* The runtime writes a sequence point after each 10 MB of events. */
#define MAX_STACK_BYTES (256 << 20)
#define MAX_TABLE_SIZE (1 << 22)

/* The fields that a compressed header holds. The others repeat those of the event before. */
enum header_field {
	HAS_METADATA_ID = 1 << 0,
	HAS_SEQUENCE = 1 << 1,
	HAS_THREAD = 1 << 2,
	HAS_STACK_ID = 1 << 3,
	HAS_ACTIVITY = 1 << 4, /* from version 6 on, a list of labels */
	HAS_RELATED_ACTIVITY = 1 << 5,
	HAS_PAYLOAD_SIZE = 1 << 7,
};

#define BLOCK_IS_COMPRESSED 1
#define GUID_SIZE UINT64_C(16)

struct blob_header {
	uint32_t metadata_id;
	uint32_t sequence;
	uint32_t stack_id;
	uint32_t payload_size;
	uint64_t writing_thread;
	uint64_t thread;
	uint64_t ticks;
};

enum thread_field {
	THREAD_NAME = 1,
	THREAD_PROCESS_ID,
	THREAD_ID,
	THREAD_KEY_AND_VALUE,
};

#define POINT_FORGETS_THREADS 1
#define POINT_FORGETS_TYPES 2

struct thread {
	int pid;
	uint64_t id;
	char name[];
};

struct error *nettrace_damaged(const struct nettrace_blocks *parser, const char *what)
{
	struct error *error = error_create("%s at offset %" PRIu64, what, parser->offset);

	error->code = error->code ?: EBADMSG;
	return error;
}

/* A string of version 6, which replaces the parser's `text`. */
static const char *read_string(struct nettrace_blocks *parser, struct cursor *cursor)
{
	return nettrace_read_utf8(cursor, cursor_uleb128(cursor), &parser->text);
}

static uint64_t to_nanoseconds(const struct nettrace_blocks *parser, uint64_t ticks)
{
	if (parser->ticks_per_second == SECOND)
		return ticks;
	return (__uint128_t)ticks * SECOND / parser->ticks_per_second;
}

static void read_properties(struct nettrace_blocks *parser, struct cursor *body)
{
	struct nettrace_header *header = &parser->header;

	for (uint32_t count = cursor_u32(body); count && !body->failed; count--) {
		char key[32];

		snprintf(key, sizeof(key), "%s", read_string(parser, body));
		uint32_t value = strtoul(read_string(parser, body), NULL, 10) & INT32_MAX;

		if (strcmp(key, "ProcessId") == 0)
			header->pid = (int)value;
		else if (strcmp(key, "HardwareThreadCount") == 0)
			header->cpu_count = value;
		else if (strcmp(key, "ExpectedCPUSamplingRate") == 0)
			header->sample_interval = value;
	}
}

static struct error *parse_trace(struct nettrace_blocks *parser, struct cursor *body)
{
	struct nettrace_header *header = &parser->header;
	struct tm date = {};

	date.tm_year = cursor_u16(body) - 1900;
	date.tm_mon = cursor_u16(body) - 1;
	cursor_u16(body); /* the day of the week */
	date.tm_mday = cursor_u16(body);
	date.tm_hour = cursor_u16(body);
	date.tm_min = cursor_u16(body);
	date.tm_sec = cursor_u16(body);
	uint64_t milliseconds = cursor_u16(body);
	uint64_t ticks = cursor_u64(body);
	uint64_t ticks_per_second = cursor_u64(body);
	time_t seconds = timegm(&date);

	header->pointer_size = cursor_u32(body);
	if (parser->has_tables) {
		read_properties(parser, body);
	} else {
		header->pid = (int)(cursor_u32(body) & INT32_MAX);
		header->cpu_count = cursor_u32(body);
		header->sample_interval = cursor_u32(body);
	}
	if (!ticks_per_second || (header->pointer_size != 4 && header->pointer_size != 8))
		return nettrace_damaged(parser, "an invalid clock rate or pointer size");
	parser->ticks_per_second = ticks_per_second;
	header->time = to_nanoseconds(parser, ticks);
	header->wall_time = seconds > 0 ? seconds * SECOND + milliseconds * MILLISECOND : 0;
	return NULL;
}

static void read_compressed_header(struct cursor *block, bool has_tables,
				   struct blob_header *header)
{
	uint8_t fields = cursor_u8(block);

	if (fields & HAS_METADATA_ID)
		header->metadata_id = cursor_uleb128(block);
	if (fields & HAS_SEQUENCE) {
		header->sequence += cursor_uleb128(block);
		header->writing_thread = cursor_uleb128(block);
		cursor_uleb128(block); /* the processor */
	}
	header->sequence += has_tables || header->metadata_id != 0;
	if (fields & HAS_THREAD)
		header->thread = cursor_uleb128(block);
	if (fields & HAS_STACK_ID)
		header->stack_id = cursor_uleb128(block);
	header->ticks += cursor_uleb128(block);
	if (fields & HAS_ACTIVITY && has_tables)
		cursor_uleb128(block);
	else if (fields & HAS_ACTIVITY)
		cursor_bytes(block, GUID_SIZE);
	if (fields & HAS_RELATED_ACTIVITY && !has_tables)
		cursor_bytes(block, GUID_SIZE);
	if (fields & HAS_PAYLOAD_SIZE)
		header->payload_size = cursor_uleb128(block);
}

static void read_plain_header(struct cursor *block, bool has_tables, struct blob_header *header)
{
	cursor_u32(block); /* the size, which the payload's implies */
	header->metadata_id = cursor_u32(block) & INT32_MAX;
	header->sequence = cursor_u32(block);
	header->thread = cursor_u64(block);
	header->writing_thread = cursor_u64(block);
	cursor_u32(block); /* the processor */
	header->stack_id = cursor_u32(block);
	header->ticks = cursor_u64(block);
	cursor_bytes(block, has_tables ? sizeof(uint32_t) : 2 * GUID_SIZE);
	header->payload_size = cursor_u32(block);
}

static struct error *store(struct nettrace_blocks *parser, struct hash_map *table, uint64_t key,
			   uint64_t value)
{
	if (table->count >= MAX_TABLE_SIZE)
		return nettrace_damaged(parser,
					"more than 4 million event types, threads or stacks");
	struct hash_entry *entry = hash_map_insert(table, key);

	TRY_ALLOC(entry);
	entry->number = value;
	return NULL;
}

static enum nettrace_provider find_provider(const char *name)
{
	static const char *const names[] = {
		[NETTRACE_RUNTIME] = NETTRACE_RUNTIME_NAME,
		[NETTRACE_RUNDOWN] = (NETTRACE_RUNTIME_NAME "Rundown"),
		[NETTRACE_SAMPLER] = NETTRACE_SAMPLER_NAME,
		[NETTRACE_EVENTPIPE] = "Microsoft-DotNETCore-EventPipe",
		[NETTRACE_MONO_PROFILER] = NETTRACE_MONO_PROFILER_NAME,
		[NETTRACE_UNIVERSAL_SYSTEM] = "Universal.System",
		[NETTRACE_UNIVERSAL_EVENTS] = "Universal.Events",
	};
	enum nettrace_provider provider = ARRAY_SIZE(names) - 1;

	while (provider != NETTRACE_OTHER && strcmp(name, names[provider]) != 0)
		provider--;
	return provider;
}

/* What follows the event's id describes its fields, which the runtime's own events leave out. */
static struct error *handle_metadata(struct nettrace_blocks *parser,
				     const struct blob_header *header, struct cursor payload)
{
	uint32_t metadata_id = cursor_u32(&payload);
	uint64_t provider = find_provider(text_read_utf16(&payload, &parser->text));
	uint32_t event_id = cursor_u32(&payload);

	(void)header;
	if (payload.failed)
		return nettrace_damaged(parser, "an invalid event description in the block");
	return store(parser, &parser->types, metadata_id, provider << 32 | event_id);
}

/* A thread numbers the events that it tries to write, so a gap counts those that were dropped. */
static struct error *check_sequence(struct nettrace_blocks *parser, uint64_t thread,
				    uint32_t before, uint32_t after)
{
	const struct hash_entry *last = hash_map_find(&parser->sequences, thread);
	int32_t gap = (int32_t)(before - (last ? (uint32_t)last->number : 0));

	if (gap > 0)
		parser->lost += gap;
	return store(parser, &parser->sequences, thread, after);
}

static struct error *handle_event(struct nettrace_blocks *parser, const struct blob_header *header,
				  struct cursor payload)
{
	const struct hash_entry *type = hash_map_find(&parser->types, header->metadata_id);
	const struct hash_entry *stack = hash_map_find(&parser->stacks, header->stack_id);
	const struct thread *thread = hash_map_get(&parser->threads, header->thread);

	if (!type)
		return nettrace_damaged(parser, "an event of an undefined type in the block");
	TRY(check_sequence(parser, header->writing_thread, header->sequence - 1, header->sequence));

	struct nettrace_event event = {
		.provider = type->number >> 32,
		.id = (uint32_t)type->number,
		.time = to_nanoseconds(parser, header->ticks),
		.thread = thread ? thread->id : header->thread,
		.thread_name = thread ? thread->name : "",
		.pid = thread && thread->pid ? thread->pid : parser->header.pid,
		.ticks_per_second = parser->ticks_per_second,
		.pointer_size = parser->header.pointer_size,
		.payload = payload,
	};
	if (stack && (uint32_t)stack->number)
		event.stack = cursor_over(parser->stack_bytes.data + (stack->number >> 32),
					  (uint32_t)stack->number);
	return parser->handler(parser->context, &event);
}

typedef struct error *blob_handler(struct nettrace_blocks *parser, const struct blob_header *header,
				   struct cursor payload);

static struct error *parse_blobs(struct nettrace_blocks *parser, struct cursor *block,
				 blob_handler *handle)
{
	uint16_t header_size = cursor_u16(block);
	bool is_compressed = cursor_u16(block) & BLOCK_IS_COMPRESSED;
	struct blob_header header = {};

	cursor_seek(block, header_size);
	while (cursor_remaining(block)) {
		if (is_compressed)
			read_compressed_header(block, parser->has_tables, &header);
		else
			read_plain_header(block, parser->has_tables, &header);
		struct cursor payload = cursor_slice(block, header.payload_size);

		if (block->failed)
			break;
		TRY(handle(parser, &header, payload));
		if (!is_compressed && !parser->has_tables)
			cursor_seek(block, min_u64(align_up(block->position, 4), block->size));
	}
	return NULL;
}

static struct error *parse_stacks(struct nettrace_blocks *parser, struct cursor *block)
{
	uint32_t id = cursor_u32(block);

	for (uint32_t count = cursor_u32(block); count; count--) {
		uint32_t size = cursor_u32(block);
		const void *addresses = cursor_bytes(block, size);

		if (block->failed)
			break;
		if (parser->stack_bytes.size + size > MAX_STACK_BYTES)
			return nettrace_damaged(parser,
						"over 256 MB of stacks without a sequence point");
		TRY(store(parser, &parser->stacks, id++, parser->stack_bytes.size << 32 | size));
		buffer_append(&parser->stack_bytes, addresses, size);
		TRY_ALLOC(!parser->stack_bytes.failed);
	}
	return NULL;
}

static struct error *parse_sequence_point(struct nettrace_blocks *parser, struct cursor *block)
{
	hash_map_deinit(&parser->stacks);
	parser->stack_bytes.size = 0;
	cursor_u64(block); /* the time */
	uint32_t flags = parser->has_tables ? cursor_u32(block) : 0;

	for (uint32_t count = cursor_u32(block); count; count--) {
		uint64_t thread = parser->has_tables ? cursor_uleb128(block) : cursor_u64(block);
		uint32_t sequence = parser->has_tables ? cursor_uleb128(block) : cursor_u32(block);
		const struct hash_entry *last = hash_map_find(&parser->sequences, thread);

		if (block->failed)
			break;
		/* A sequence point gives only a lower bound on each thread's number. */
		if (!last || (int32_t)(sequence - (uint32_t)last->number) > 0)
			TRY(check_sequence(parser, thread, sequence, sequence));
	}
	if (flags & POINT_FORGETS_THREADS) {
		hash_map_free_all(&parser->threads);
		hash_map_deinit(&parser->sequences);
	}
	if (flags & POINT_FORGETS_TYPES)
		hash_map_deinit(&parser->types);
	return NULL;
}

static struct error *parse_types(struct nettrace_blocks *parser, struct cursor *block)
{
	cursor_bytes(block, cursor_u16(block));
	while (cursor_remaining(block)) {
		struct cursor row = cursor_slice(block, cursor_u16(block));
		uint32_t metadata_id = cursor_uleb128(&row);
		uint64_t provider = find_provider(read_string(parser, &row));
		uint32_t event_id = cursor_uleb128(&row);
		const char *name = read_string(parser, &row);

		if (block->failed)
			break;
		if (row.failed)
			return nettrace_damaged(parser,
						"an invalid event description in the block");
		/* This provider's names are fixed, and its ids are not. */
		if (provider == NETTRACE_UNIVERSAL_EVENTS)
			event_id = strcmp(name, "cpu") == 0       ? UNIVERSAL_CPU
				   : strcmp(name, "cswitch") == 0 ? UNIVERSAL_SWITCH
								  : 0;
		TRY(store(parser, &parser->types, metadata_id, provider << 32 | event_id));
	}
	return NULL;
}

static struct error *parse_thread(struct nettrace_blocks *parser, struct cursor row)
{
	uint64_t index = cursor_uleb128(&row);
	struct thread fields = {};
	char name[64] = "";

	/* A field of an unknown kind has an unknown size, so it ends the row. */
	for (uint8_t kind; (kind = cursor_u8(&row)) && kind <= THREAD_KEY_AND_VALUE;) {
		if (kind == THREAD_NAME) {
			snprintf(name, sizeof(name), "%s", read_string(parser, &row));
		} else if (kind == THREAD_PROCESS_ID) {
			fields.pid = (int)(cursor_uleb128(&row) & INT32_MAX);
		} else if (kind == THREAD_ID) {
			fields.id = cursor_uleb128(&row);
		} else {
			read_string(parser, &row);
			read_string(parser, &row);
		}
	}
	free(hash_map_remove(&parser->threads, index));
	if (parser->threads.count >= MAX_TABLE_SIZE)
		return nettrace_damaged(parser, "more than 4 million threads");
	cleanup_free struct thread *thread = malloc(sizeof(*thread) + strlen(name) + 1);

	TRY_ALLOC(thread && hash_map_put(&parser->threads, index, thread));
	*thread = fields;
	memcpy(take(thread)->name, name, strlen(name) + 1);
	return NULL;
}

static struct error *parse_threads(struct nettrace_blocks *parser, struct cursor *block)
{
	while (cursor_remaining(block))
		TRY(parse_thread(parser, cursor_slice(block, cursor_u16(block))));
	return NULL;
}

static struct error *remove_threads(struct nettrace_blocks *parser, struct cursor *block)
{
	while (cursor_remaining(block)) {
		uint64_t index = cursor_uleb128(block);
		uint32_t sequence = cursor_uleb128(block);

		if (!block->failed)
			TRY(check_sequence(parser, index, sequence, sequence));
		hash_map_remove(&parser->sequences, index);
		free(hash_map_remove(&parser->threads, index));
	}
	return NULL;
}

struct error *nettrace_blocks_add(struct nettrace_blocks *parser, enum nettrace_block kind,
				  struct cursor *block)
{
	switch (kind) {
	case BLOCK_TRACE:
		return parse_trace(parser, block);
	case BLOCK_EVENTS:
		return parse_blobs(parser, block, handle_event);
	case BLOCK_TYPES:
		return parser->has_tables ? parse_types(parser, block)
					  : parse_blobs(parser, block, handle_metadata);
	case BLOCK_SEQUENCE_POINT:
		return parse_sequence_point(parser, block);
	case BLOCK_STACKS:
		return parse_stacks(parser, block);
	case BLOCK_THREADS:
		return parse_threads(parser, block);
	case BLOCK_REMOVED_THREADS:
		return remove_threads(parser, block);
	default:
		return NULL;
	}
}

size_t nettrace_blocks_memory(const struct nettrace_blocks *parser)
{
	return parser->stack_bytes.capacity +
	       (parser->types.capacity + parser->sequences.capacity + parser->stacks.capacity +
		4 * parser->threads.capacity) *
		       sizeof(struct hash_entry);
}

void nettrace_blocks_restart(struct nettrace_blocks *parser)
{
	parser->has_tables = false;
	parser->stack_bytes.size = 0;
	hash_map_deinit(&parser->types);
	hash_map_deinit(&parser->sequences);
	hash_map_deinit(&parser->stacks);
	hash_map_free_all(&parser->threads);
}

void nettrace_blocks_deinit(struct nettrace_blocks *parser)
{
	nettrace_blocks_restart(parser);
	buffer_deinit(&parser->stack_bytes);
	buffer_deinit(&parser->text);
}
