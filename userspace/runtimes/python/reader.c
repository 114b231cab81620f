#include "runtimes/python/reader.h"

#include "common/text.h"
#include "runtimes/python/lines.h"
#include "runtimes/python/walk.h"
#include "runtimes/reader/image_frames.h"

#define MAX_TEXT_SIZE 1024
#define MAX_LINE_TABLE (1 << 20)

struct python_state {
	struct python_layout layout;
	struct extent evaluator[2]; /* the compiler splits off its rare paths */
};

static struct target_error *open_python(void *state, const struct runtime_image *image,
					struct memory *memory, struct walker *walker)
{
	struct python_state *python = state;

	TRY_TARGET(python_layout_find(image, &python->layout));
	python->evaluator[0] = image_export(image, "_PyEval_EvalFrameDefault");
	python->evaluator[1] = image_cold_part(image, python->evaluator[0]);
	return python_write_walker(&python->layout, image, memory, walker);
}

static void move_python(void *state, uint64_t distance)
{
	struct python_state *python = state;

	for (size_t i = 0; i < ARRAY_SIZE(python->evaluator); i++)
		python->evaluator[i] = extent_moved(python->evaluator[i], distance);
}

static bool is_evaluator(const void *state, uint64_t address)
{
	const struct extent *parts = ((const struct python_state *)state)->evaluator;

	return extent_holds(parts[0], address) || extent_holds(parts[1], address);
}

struct python_string {
	uint64_t text; /* or, unless it is compact, a pointer to that */
	uint64_t size;
	uint32_t state;
};

static struct python_string read_string(const struct python_layout *layout, struct memory *memory,
					uint64_t address)
{
	uint64_t length = memory_u64(memory, address + layout->header);
	uint32_t state = memory_u32(memory, address + layout->header + 16) >> layout->kind_bit;

	if (state & PYTHON_IS_ASCII)
		return (struct python_string){ address + layout->ascii_header, length, state };
	return (struct python_string){ address + layout->wide_header,
				       length * (state & PYTHON_KIND_MASK), state };
}

static uint64_t hash_end(struct memory *memory, uint64_t seed, uint64_t address, uint64_t size)
{
	uint64_t hashed = min_u64(size, WALKER_HASHED_BYTES);

	return walker_hash_target(seed, memory, address + size - hashed, hashed);
}

/* Whether the code object is still the one that the walker met. */
static bool is_same_code(const struct python_layout *layout, struct memory *memory,
			 const struct managed_frame *frame)
{
	uint64_t code = frame->method;
	uint64_t check =
		hash_end(memory, 0, code + layout->code.first_line, python_fixed_size(layout));

	if (frame->flags & PYTHON_HASHES_NAMES) {
		struct python_string name =
			read_string(layout, memory, memory_u64(memory, code + layout->code.name));
		struct python_string file =
			read_string(layout, memory, memory_u64(memory, code + layout->code.file));

		check ^= hash_end(memory, PYTHON_NAME_SEED, name.text, name.size) ^
			 hash_end(memory, PYTHON_FILE_SEED, file.text, file.size);
	}
	return check == frame->check && !memory->failed;
}

static bool append_string(const struct python_layout *layout, struct memory *memory,
			  uint64_t address, struct buffer *out)
{
	struct python_string string = read_string(layout, memory, address);
	uint32_t kind = string.state & PYTHON_KIND_MASK;
	size_t size = min_u64(string.size, MAX_TEXT_SIZE);
	uint8_t text[MAX_TEXT_SIZE + sizeof(uint32_t)];

	if (!(string.state & PYTHON_IS_COMPACT))
		string.text = memory_u64(memory, address + layout->wide_header);
	if ((kind != 1 && kind != 2 && kind != 4) ||
	    !memory_read(memory, string.text, text, size + kind))
		return false;
	for (size_t at = 0; at <= size; at += kind) {
		uint32_t character = 0;

		memcpy(&character, text + at, kind);
		/* Its length and its final NUL must agree. */
		if (!character || at == size)
			return !character == (at == string.size);
		/* A path holds each byte that is not UTF-8 as one of these surrogates. */
		if (character >= 0xdc80 && character <= 0xdcff)
			buffer_u8(out, character & 0xff);
		else
			text_append_utf8(out, character >= ' ' && character <= 0x10ffff ? character
											: '?');
	}
	return false;
}

/* 0 if it cannot be had. */
static uint32_t find_line(const struct python_layout *layout, struct memory *memory,
			  const struct managed_frame *frame)
{
	uint32_t first = memory_u32(memory, frame->method + layout->code.first_line);
	uint64_t table = memory_u64(memory, frame->method + layout->code.line_table);
	uint64_t size = min_u64(memory_u64(memory, table + layout->header), MAX_LINE_TABLE);
	uint32_t offset = layout->minor == 10 ? frame->position * 2 : frame->position;
	uint32_t start = layout->header + 16;

	/* The function has yet to run its first instruction. */
	if ((int32_t)offset < 0)
		return first;
	/* The sample has kept the first part, which is enough for all but the longest functions. */
	for (uint64_t part = min_u64(size, WALKER_KEPT_BLOCK - start);; part = size) {
		cleanup_free uint8_t *bytes = malloc(part + 1);
		uint32_t line = first;

		if (!bytes || memory->failed || !memory_read(memory, table + start, bytes, part))
			return 0;
		if (python_find_line(layout->minor, cursor_over(bytes, part), offset, &line))
			return line;
		/* The oldest form does not say where its last line ends. */
		if (part == size)
			return layout->minor <= 9 ? line : 0;
	}
}

static bool describe(const void *state, struct memory *memory, const struct managed_frame *frame,
		     struct frame_names *names)
{
	const struct python_layout *layout = &((const struct python_state *)state)->layout;
	uint64_t name = memory_u64(memory, frame->method + layout->code.name);
	uint64_t file = memory_u64(memory, frame->method + layout->code.file);
	CLEANUP(buffer_deinit) struct buffer text = {};

	/* From 3.13 a frame of the interpreter's own returns the result of __init__. */
	if (name == file && !memory_u32(memory, frame->method + layout->code.first_line))
		return is_same_code(layout, memory, frame);
	buffer_append(&text, PYTHON_PREFIX, strlen(PYTHON_PREFIX));
	if (!append_string(layout, memory, name, &text))
		return false;
	buffer_u8(&text, ':');
	size_t file_start = text.size;

	if (!append_string(layout, memory, file, &text))
		return false;
	buffer_u8(&text, '\0');
	struct memory optional = *memory;
	uint32_t line = find_line(layout, &optional, frame);

	if (text.failed || !is_same_code(layout, memory, frame))
		return false;
	frame_names_add(names, (char *)text.data, (char *)text.data + file_start, line);
	return true;
}

const struct stack_reader python_reader = {
	/* Not a variable, of which a program that embeds Python may export a copy. */
	.markers = (const char *const[]){ "PyEval_EvalFrameEx", NULL },
	.state_size = sizeof(struct python_state),
	.repeated_prefix = PYTHON_PREFIX,
	.open = open_python,
	.move = move_python,
	.is_evaluator = is_evaluator,
	.describe = describe,
};
