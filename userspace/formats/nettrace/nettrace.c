#include "formats/nettrace/nettrace.h"

#include <errno.h>

#include "formats/nettrace/blocks.h"

#define MAGIC "Nettrace"
#define SERIALIZER "\x14\0\0\0!FastSerialization.1"
#define LENGTH(literal) (sizeof(literal) - 1)

#define NEWEST_VERSION 6
#define NEWEST_OBJECT_VERSION 5
#define NEWEST_BLOCK_VERSION 2
#define TRACE_OBJECT_SIZE 48
#define MAX_TYPE_NAME 64
/* The runtime writes blocks of 100 KB. */
#define MAX_BLOCK_SIZE (64 << 20)

enum tag {
	TAG_END_OF_STREAM = 1,
	TAG_NO_TYPE = 1,
	TAG_BEGIN = 5,
	TAG_END = 6,
};

enum parser_state {
	EXPECTING_MAGIC,
	EXPECTING_TRACE,
	EXPECTING_BLOCK,
	BETWEEN_TRACES,
	ENDED,
};

struct nettrace_parser {
	enum parser_state state;
	struct buffer input;
	uint64_t trace_start; /* in the stream */
	struct nettrace_blocks blocks;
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

static struct error *refuse(struct error *error)
{
	error->code = error->code ?: ENOTSUP;
	return error;
}

static struct error *unsupported(uint32_t version)
{
	return refuse(error_create("nettrace version %u is not supported; versions 4 to %d are",
				   version, NEWEST_VERSION));
}

/* Of a block that is cut off, only what is whole counts. */
static struct error *add_block(struct nettrace_parser *parser, enum nettrace_block kind,
			       struct cursor block, bool is_whole)
{
	if ((parser->state == EXPECTING_TRACE) != (kind == BLOCK_TRACE))
		return nettrace_damaged(&parser->blocks, "no trace description, or a second one,");
	if (kind == BLOCK_TRACE && !is_whole)
		return NULL;
	TRY(nettrace_blocks_add(&parser->blocks, kind, &block));
	parser->state = kind == BLOCK_END && is_whole ? BETWEEN_TRACES : EXPECTING_BLOCK;
	return block.failed && is_whole
		       ? nettrace_damaged(&parser->blocks, "an entry that overruns the block")
		       : NULL;
}

static enum nettrace_block kind_of_object(const char *type)
{
	static const char *const names[] = {
		[BLOCK_EVENTS] = "EventBlock",
		[BLOCK_TYPES] = "MetadataBlock",
		[BLOCK_SEQUENCE_POINT] = "SPBlock",
		[BLOCK_STACKS] = "StackBlock",
	};
	enum nettrace_block kind = BLOCK_EVENTS;

	while (kind < ARRAY_SIZE(names) && strcmp(type, names[kind]) != 0)
		kind++;
	return kind < ARRAY_SIZE(names) ? kind : UINT8_MAX;
}

/* These three leave `input` failed if they need more of it. */
static struct error *parse_magic(struct nettrace_parser *parser, struct cursor *input)
{
	if (starts_with(input->data, input->size, SERIALIZER, LENGTH(SERIALIZER)))
		return refuse(error_create("this is the NetPerf format of .NET Core 2, "
					   "which is not supported; nettrace is"));
	struct cursor start = cursor_slice(input, LENGTH(MAGIC SERIALIZER));

	if (input->failed)
		return NULL;
	if (starts_with(start.data, start.size, MAGIC SERIALIZER, start.size)) {
		parser->state = EXPECTING_TRACE;
		return NULL;
	}
	/* From version 6 on, a zero and the version follow the magic. */
	if (memcmp(cursor_bytes(&start, LENGTH(MAGIC)), MAGIC, LENGTH(MAGIC)) != 0 ||
	    cursor_u32(&start) != 0)
		return nettrace_damaged(&parser->blocks, "no nettrace header");
	uint32_t version = cursor_u32(&start);

	cursor_u32(&start); /* the minor version, which breaks nothing */
	cursor_seek(input, start.position);
	parser->state = EXPECTING_TRACE;
	parser->blocks.has_tables = true;
	return version == NEWEST_VERSION ? NULL : unsupported(version);
}

static struct error *parse_block(struct nettrace_parser *parser, struct cursor *input, bool is_cut)
{
	uint32_t header = cursor_u32(input);
	uint32_t size = header & 0xffffff;
	bool is_whole = size <= cursor_remaining(input);
	struct cursor block = cursor_slice(input, min_u64(size, cursor_remaining(input)));

	input->failed |= !is_whole;
	if (block.failed || (!is_whole && !is_cut))
		return NULL;
	return add_block(parser, header >> 24, block, is_whole);
}

static struct error *parse_object(struct nettrace_parser *parser, struct cursor *input, bool is_cut)
{
	char type[MAX_TYPE_NAME] = "";
	uint8_t tag = cursor_u8(input);

	if (tag == TAG_END_OF_STREAM && parser->state == EXPECTING_BLOCK) {
		parser->state = BETWEEN_TRACES;
		return NULL;
	}
	bool is_valid = tag == TAG_BEGIN;

	is_valid &= cursor_u8(input) == TAG_BEGIN;
	is_valid &= cursor_u8(input) == TAG_NO_TYPE;
	uint32_t version = cursor_u32(input);
	uint32_t oldest_reader = cursor_u32(input);
	uint32_t type_size = cursor_u32(input);

	if (!input->failed && (!is_valid || type_size >= sizeof(type)))
		return nettrace_damaged(&parser->blocks, "an invalid block header");
	cursor_copy(input, type, input->failed ? 0 : type_size);
	cursor_u8(input); /* the end of the type */
	if (input->failed)
		return NULL;

	if (parser->state == EXPECTING_TRACE) {
		if (strcmp(type, "Trace") != 0)
			return nettrace_damaged(&parser->blocks, "no trace description");
		if (version < 4 || oldest_reader > NEWEST_OBJECT_VERSION)
			return unsupported(version);
		struct cursor body = cursor_slice(input, TRACE_OBJECT_SIZE + 1);

		return input->failed ? NULL : add_block(parser, BLOCK_TRACE, body, true);
	}

	uint32_t size = cursor_u32(input);

	if (oldest_reader > NEWEST_BLOCK_VERSION || size > MAX_BLOCK_SIZE)
		return nettrace_damaged(&parser->blocks,
					"a block of an unknown version or of over 64 MB");
	cursor_bytes(input, -(parser->blocks.offset - parser->trace_start + input->position) % 4);
	struct cursor block =
		cursor_slice(input, is_cut ? min_u64(size, cursor_remaining(input)) : size);

	tag = cursor_u8(input);
	if (input->failed)
		return is_cut ? add_block(parser, kind_of_object(type), block, false) : NULL;
	if (tag != TAG_END)
		return nettrace_damaged(&parser->blocks, "a block of the wrong size");
	return add_block(parser, kind_of_object(type), block, true);
}

static struct error *parse_input(struct nettrace_parser *parser, bool is_cut)
{
	struct error *error = NULL;
	size_t done = 0;

	while (!error && parser->state != ENDED && done < parser->input.size) {
		struct cursor input =
			cursor_over(parser->input.data + done, parser->input.size - done);

		if (parser->state == BETWEEN_TRACES) {
			parser->state = input.data[0] == MAGIC[0] ? EXPECTING_MAGIC : ENDED;
			parser->trace_start = parser->blocks.offset;
			nettrace_blocks_restart(&parser->blocks);
			continue;
		}
		error = parser->state == EXPECTING_MAGIC ? parse_magic(parser, &input)
			: parser->blocks.has_tables      ? parse_block(parser, &input, is_cut)
							 : parse_object(parser, &input, is_cut);
		if (input.failed)
			break;
		done += input.position;
		parser->blocks.offset += input.position;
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
	if (nettrace_parser_has_ended(parser))
		return NULL;
	parser->state = ENDED;
	parser->blocks.offset += parser->input.size;
	return nettrace_damaged(&parser->blocks, "the trace is cut off");
}

const struct nettrace_header *nettrace_parser_header(const struct nettrace_parser *parser)
{
	return parser->blocks.ticks_per_second ? &parser->blocks.header : NULL;
}

size_t nettrace_parser_memory(const struct nettrace_parser *parser)
{
	return parser ? parser->input.capacity + nettrace_blocks_memory(&parser->blocks) : 0;
}

bool nettrace_parser_has_ended(const struct nettrace_parser *parser)
{
	return parser->state >= BETWEEN_TRACES;
}

uint64_t nettrace_parser_take_lost(struct nettrace_parser *parser)
{
	uint64_t lost = parser->blocks.lost;

	parser->blocks.lost = 0;
	return lost;
}

struct error *nettrace_parser_create(nettrace_handler *handler, void *context,
				     struct nettrace_parser **out)
{
	TRY_ALLOC(*out = calloc(1, sizeof(**out)));
	(*out)->blocks.handler = handler;
	(*out)->blocks.context = context;
	return NULL;
}

void nettrace_parser_destroy(struct nettrace_parser *parser)
{
	if (!parser)
		return;
	buffer_deinit(&parser->input);
	nettrace_blocks_deinit(&parser->blocks);
	free(parser);
}
