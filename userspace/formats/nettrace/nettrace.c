#include "formats/nettrace/nettrace.h"

#include <errno.h>
#include <inttypes.h>

#include "common/clock.h"
#include "common/hash_map.h"
#include "common/text.h"
#include "common/vector.h"

#define MAGIC "Nettrace"
#define SERIALIZER "\x14\0\0\0!FastSerialization.1"
#define LENGTH(literal) (sizeof(literal) - 1)

#define NEWEST_VERSION 5
#define NEWEST_BLOCK_VERSION 2
#define TRACE_OBJECT_SIZE 48
#define MAX_TYPE_NAME 64
/* The runtime writes blocks of 100 KB, and a sequence point after each 10 MB of events. */
#define MAX_BLOCK_SIZE (64 << 20)
#define MAX_STACK_BYTES (256 << 20)
#define MAX_TABLE_SIZE (1 << 22)

enum tag {
	TAG_END_OF_STREAM = 1,
	TAG_NO_TYPE = 1,
	TAG_BEGIN = 5,
	TAG_END = 6,
};

/* The fields that a compressed header holds. The others repeat those of the event before. */
enum header_field {
	HAS_METADATA_ID = 1 << 0,
	HAS_SEQUENCE = 1 << 1,
	HAS_THREAD = 1 << 2,
	HAS_STACK_ID = 1 << 3,
	HAS_ACTIVITY = 1 << 4,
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

enum parser_state {
	EXPECTING_MAGIC,
	EXPECTING_TRACE,
	EXPECTING_BLOCK,
	ENDED,
};

struct nettrace_parser {
	nettrace_handler *handler;
	void *context;
	enum parser_state state;
	struct buffer input;
	uint64_t offset; /* in the stream, of the object being parsed */

	struct nettrace_header header;
	uint64_t ticks_per_second;
	struct hash_map types;     /* metadata id -> provider << 32 | event id */
	struct hash_map sequences; /* writing thread -> its last sequence number */
	struct hash_map stacks;    /* id -> position << 32 | size, in `stack_bytes` */
	struct buffer stack_bytes;
	struct buffer text;
	uint64_t lost;
};

static bool starts_with(const void *data, size_t size, const char *prefix, size_t prefix_size)
{
	return size >= prefix_size && memcmp(data, prefix, prefix_size) == 0;
}

bool nettrace_recognizes(const uint8_t *head, size_t size)
{
	return starts_with(head, size, MAGIC, LENGTH(MAGIC)) ||
	       starts_with(head, size, SERIALIZER, LENGTH(SERIALIZER));
}

static struct error *with_code(int code, struct error *error)
{
	if (error->code != ENOMEM)
		error->code = code;
	return error;
}

static struct error *damaged(const struct nettrace_parser *parser, const char *what)
{
	return with_code(EBADMSG, error_create("%s at offset %" PRIu64, what, parser->offset));
}

static struct error *unsupported(uint32_t version)
{
	return with_code(ENOTSUP, error_create("nettrace version %u is not supported; versions 4 "
					       "and 5 are, as `dotnet-trace collect` writes them",
					       version));
}

static uint64_t to_nanoseconds(const struct nettrace_parser *parser, uint64_t ticks)
{
	if (parser->ticks_per_second == SECOND)
		return ticks;
	return (__uint128_t)ticks * SECOND / parser->ticks_per_second;
}

static struct error *parse_trace(struct nettrace_parser *parser, struct cursor *body)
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
	header->pid = (int)(cursor_u32(body) & INT32_MAX);
	header->cpu_count = cursor_u32(body);
	header->sample_interval = cursor_u32(body);
	if (!ticks_per_second || (header->pointer_size != 4 && header->pointer_size != 8))
		return damaged(parser, "an invalid clock rate or pointer size");
	parser->ticks_per_second = ticks_per_second;
	header->time = to_nanoseconds(parser, ticks);
	header->wall_time = seconds > 0 ? seconds * SECOND + milliseconds * MILLISECOND : 0;
	parser->state = EXPECTING_BLOCK;
	return NULL;
}

static void read_compressed_header(struct cursor *block, struct blob_header *header)
{
	uint8_t fields = cursor_u8(block);

	if (fields & HAS_METADATA_ID)
		header->metadata_id = cursor_uleb128(block);
	if (fields & HAS_SEQUENCE) {
		header->sequence += cursor_uleb128(block);
		header->writing_thread = cursor_uleb128(block);
		cursor_uleb128(block); /* the processor */
	}
	header->sequence += header->metadata_id != 0;
	if (fields & HAS_THREAD)
		header->thread = cursor_uleb128(block);
	if (fields & HAS_STACK_ID)
		header->stack_id = cursor_uleb128(block);
	header->ticks += cursor_uleb128(block);
	if (fields & HAS_ACTIVITY)
		cursor_bytes(block, GUID_SIZE);
	if (fields & HAS_RELATED_ACTIVITY)
		cursor_bytes(block, GUID_SIZE);
	if (fields & HAS_PAYLOAD_SIZE)
		header->payload_size = cursor_uleb128(block);
}

static void read_plain_header(struct cursor *block, struct blob_header *header)
{
	cursor_u32(block); /* the size, which the payload's implies */
	header->metadata_id = cursor_u32(block) & INT32_MAX;
	header->sequence = cursor_u32(block);
	header->thread = cursor_u64(block);
	header->writing_thread = cursor_u64(block);
	cursor_u32(block); /* the processor */
	header->stack_id = cursor_u32(block);
	header->ticks = cursor_u64(block);
	cursor_bytes(block, 2 * GUID_SIZE);
	header->payload_size = cursor_u32(block);
}

static struct error *store(struct nettrace_parser *parser, struct hash_map *table, uint64_t key,
			   uint64_t value)
{
	if (table->count >= MAX_TABLE_SIZE)
		return damaged(parser, "more than 4 million event types, threads or stacks");
	struct hash_entry *entry = hash_map_insert(table, key);

	TRY_ALLOC(entry);
	entry->number = value;
	return NULL;
}

/* What follows the event's id describes its fields, which the runtime's own events leave out. */
static struct error *handle_metadata(struct nettrace_parser *parser,
				     const struct blob_header *header, struct cursor payload)
{
	static const char *const names[] = {
		[NETTRACE_RUNTIME] = NETTRACE_RUNTIME_NAME,
		[NETTRACE_RUNDOWN] = (NETTRACE_RUNTIME_NAME "Rundown"),
		[NETTRACE_SAMPLER] = "Microsoft-DotNETCore-SampleProfiler",
		[NETTRACE_EVENTPIPE] = "Microsoft-DotNETCore-EventPipe",
		[NETTRACE_MONO_PROFILER] = "Microsoft-DotNETRuntimeMonoProfiler",
	};
	uint32_t metadata_id = cursor_u32(&payload);
	const char *name = text_read_utf16(&payload, &parser->text);
	uint32_t event_id = cursor_u32(&payload);
	uint64_t provider = ARRAY_SIZE(names) - 1;

	(void)header;
	if (payload.failed)
		return damaged(parser, "an invalid event description in the block");
	while (provider != NETTRACE_OTHER && strcmp(name, names[provider]) != 0)
		provider--;
	return store(parser, &parser->types, metadata_id, provider << 32 | event_id);
}

/* A thread numbers the events that it tries to write, so a gap counts those that were dropped. */
static struct error *check_sequence(struct nettrace_parser *parser, uint64_t thread,
				    uint32_t before, uint32_t after)
{
	const struct hash_entry *last = hash_map_find(&parser->sequences, thread);
	int32_t gap = (int32_t)(before - (last ? (uint32_t)last->number : 0));

	if (gap > 0)
		parser->lost += gap;
	return store(parser, &parser->sequences, thread, after);
}

static struct error *handle_event(struct nettrace_parser *parser, const struct blob_header *header,
				  struct cursor payload)
{
	const struct hash_entry *type = hash_map_find(&parser->types, header->metadata_id);
	const struct hash_entry *stack = hash_map_find(&parser->stacks, header->stack_id);

	if (!type)
		return damaged(parser, "an event of an undefined type in the block");
	TRY(check_sequence(parser, header->writing_thread, header->sequence - 1, header->sequence));

	struct nettrace_event event = {
		.provider = type->number >> 32,
		.id = (uint32_t)type->number,
		.time = to_nanoseconds(parser, header->ticks),
		.thread = header->thread,
		.pointer_size = parser->header.pointer_size,
		.payload = payload,
	};
	if (stack && (uint32_t)stack->number)
		event.stack = cursor_over(parser->stack_bytes.data + (stack->number >> 32),
					  (uint32_t)stack->number);
	return parser->handler(parser->context, &event);
}

typedef struct error *blob_handler(struct nettrace_parser *parser, const struct blob_header *header,
				   struct cursor payload);

static struct error *parse_blobs(struct nettrace_parser *parser, struct cursor *block,
				 blob_handler *handle)
{
	uint16_t header_size = cursor_u16(block);
	bool is_compressed = cursor_u16(block) & BLOCK_IS_COMPRESSED;
	struct blob_header header = {};

	cursor_seek(block, header_size);
	while (cursor_remaining(block)) {
		if (is_compressed)
			read_compressed_header(block, &header);
		else
			read_plain_header(block, &header);
		struct cursor payload = cursor_slice(block, header.payload_size);

		if (block->failed)
			break;
		TRY(handle(parser, &header, payload));
		if (!is_compressed)
			cursor_seek(block, min_u64(align_up(block->position, 4), block->size));
	}
	return NULL;
}

static struct error *parse_stacks(struct nettrace_parser *parser, struct cursor *block)
{
	uint32_t id = cursor_u32(block);

	for (uint32_t count = cursor_u32(block); count; count--) {
		uint32_t size = cursor_u32(block);
		const void *addresses = cursor_bytes(block, size);

		if (block->failed)
			break;
		if (parser->stack_bytes.size + size > MAX_STACK_BYTES)
			return damaged(parser, "over 256 MB of stacks without a sequence point");
		TRY(store(parser, &parser->stacks, id++, parser->stack_bytes.size << 32 | size));
		buffer_append(&parser->stack_bytes, addresses, size);
		TRY_ALLOC(!parser->stack_bytes.failed);
	}
	return NULL;
}

static struct error *parse_sequence_point(struct nettrace_parser *parser, struct cursor *block)
{
	hash_map_deinit(&parser->stacks);
	parser->stack_bytes.size = 0;
	cursor_u64(block); /* the time */
	for (uint32_t count = cursor_u32(block); count; count--) {
		uint64_t thread = cursor_u64(block);
		uint32_t sequence = cursor_u32(block);
		const struct hash_entry *last = hash_map_find(&parser->sequences, thread);

		if (block->failed)
			break;
		/* A sequence point gives only a lower bound on each thread's number. */
		if (!last || (int32_t)(sequence - (uint32_t)last->number) > 0)
			TRY(check_sequence(parser, thread, sequence, sequence));
	}
	return NULL;
}

static struct error *parse_block(struct nettrace_parser *parser, const char *type,
				 struct cursor *block)
{
	if (strcmp(type, "EventBlock") == 0)
		return parse_blobs(parser, block, handle_event);
	if (strcmp(type, "MetadataBlock") == 0)
		return parse_blobs(parser, block, handle_metadata);
	if (strcmp(type, "StackBlock") == 0)
		return parse_stacks(parser, block);
	if (strcmp(type, "SPBlock") == 0)
		return parse_sequence_point(parser, block);
	return NULL;
}

/* parse_magic() and parse_object() leave `input` failed if they need more of it. */
static struct error *parse_magic(struct nettrace_parser *parser, struct cursor *input)
{
	if (starts_with(input->data, input->size, SERIALIZER, LENGTH(SERIALIZER)))
		return with_code(ENOTSUP, error_create("this is the NetPerf format of .NET Core 2, "
						       "which is not supported; nettrace is"));
	struct cursor start = cursor_slice(input, LENGTH(MAGIC SERIALIZER));

	if (input->failed)
		return NULL;
	if (starts_with(start.data, start.size, MAGIC SERIALIZER, start.size)) {
		parser->state = EXPECTING_TRACE;
		return NULL;
	}
	/* From version 6 on, a zero and the version follow the magic. */
	if (memcmp(cursor_bytes(&start, LENGTH(MAGIC)), MAGIC, LENGTH(MAGIC)) == 0 &&
	    cursor_u32(&start) == 0)
		return unsupported(cursor_u32(&start));
	return damaged(parser, "no nettrace header");
}

static struct error *parse_object(struct nettrace_parser *parser, struct cursor *input, bool is_cut)
{
	char type[MAX_TYPE_NAME] = "";
	uint8_t tag = cursor_u8(input);

	if (tag == TAG_END_OF_STREAM && parser->state == EXPECTING_BLOCK) {
		parser->state = ENDED;
		return NULL;
	}
	bool is_valid = tag == TAG_BEGIN;

	is_valid &= cursor_u8(input) == TAG_BEGIN;
	is_valid &= cursor_u8(input) == TAG_NO_TYPE;
	uint32_t version = cursor_u32(input);
	uint32_t oldest_reader = cursor_u32(input);
	uint32_t type_size = cursor_u32(input);

	if (!input->failed && (!is_valid || type_size >= sizeof(type)))
		return damaged(parser, "an invalid block header");
	cursor_copy(input, type, input->failed ? 0 : type_size);
	cursor_u8(input); /* the end of the type */
	if (input->failed)
		return NULL;

	if (parser->state == EXPECTING_TRACE) {
		if (strcmp(type, "Trace") != 0)
			return damaged(parser, "no trace description");
		if (version < 4 || oldest_reader > NEWEST_VERSION)
			return unsupported(version);
		struct cursor body = cursor_slice(input, TRACE_OBJECT_SIZE + 1);

		return input->failed ? NULL : parse_trace(parser, &body);
	}

	uint32_t size = cursor_u32(input);

	if (oldest_reader > NEWEST_BLOCK_VERSION || size > MAX_BLOCK_SIZE)
		return damaged(parser, "a block of an unknown version or of over 64 MB");
	cursor_bytes(input, -(parser->offset + input->position) % 4);
	struct cursor block =
		cursor_slice(input, is_cut ? min_u64(size, cursor_remaining(input)) : size);

	tag = cursor_u8(input);
	if (input->failed)
		return is_cut ? parse_block(parser, type, &block) : NULL;
	if (tag != TAG_END)
		return damaged(parser, "a block of the wrong size");
	TRY(parse_block(parser, type, &block));
	return block.failed ? damaged(parser, "an entry that overruns the block") : NULL;
}

static struct error *parse_input(struct nettrace_parser *parser, bool is_cut)
{
	struct error *error = NULL;
	size_t done = 0;

	while (!error && parser->state != ENDED && done < parser->input.size) {
		struct cursor input =
			cursor_over(parser->input.data + done, parser->input.size - done);

		error = parser->state == EXPECTING_MAGIC ? parse_magic(parser, &input)
							 : parse_object(parser, &input, is_cut);
		if (input.failed)
			break;
		done += input.position;
		parser->offset += input.position;
	}
	buffer_consume(&parser->input, done);
	if (error)
		parser->state = ENDED;
	return error;
}

struct error *nettrace_parser_feed(struct nettrace_parser *parser, const void *data, size_t size)
{
	if (parser->state == ENDED)
		return NULL;
	buffer_append(&parser->input, data, size);
	TRY_ALLOC(!parser->input.failed);
	return parse_input(parser, false);
}

struct error *nettrace_parser_finish(struct nettrace_parser *parser)
{
	TRY(parse_input(parser, true));
	if (parser->state == ENDED)
		return NULL;
	parser->state = ENDED;
	parser->offset += parser->input.size;
	return damaged(parser, "the trace is cut off");
}

const struct nettrace_header *nettrace_parser_header(const struct nettrace_parser *parser)
{
	return parser->ticks_per_second ? &parser->header : NULL;
}

size_t nettrace_parser_memory(const struct nettrace_parser *parser)
{
	if (!parser)
		return 0;
	return parser->input.capacity + parser->stack_bytes.capacity +
	       (parser->types.capacity + parser->sequences.capacity + parser->stacks.capacity) *
		       sizeof(struct hash_entry);
}

uint64_t nettrace_parser_take_lost(struct nettrace_parser *parser)
{
	uint64_t lost = parser->lost;

	parser->lost = 0;
	return lost;
}

struct error *nettrace_parser_create(nettrace_handler *handler, void *context,
				     struct nettrace_parser **out)
{
	TRY_ALLOC(*out = calloc(1, sizeof(**out)));
	(*out)->handler = handler;
	(*out)->context = context;
	return NULL;
}

void nettrace_parser_destroy(struct nettrace_parser *parser)
{
	if (!parser)
		return;
	buffer_deinit(&parser->input);
	hash_map_deinit(&parser->types);
	hash_map_deinit(&parser->sequences);
	hash_map_deinit(&parser->stacks);
	buffer_deinit(&parser->stack_bytes);
	buffer_deinit(&parser->text);
	free(parser);
}
