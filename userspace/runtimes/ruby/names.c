/* Names a frame as Ruby 3.4 does in a backtrace: "block in Shop::Cart#total". */
#include "common/cleanup.h"
#include "runtimes/ruby/frames.h"
#include "runtimes/ruby/objects.h"

/* The index from an instruction to its row of lines counts the set bits before that position. */
#define DIRECT_POSITIONS 54
#define DIRECT_SIZE 48

struct rank_block {
	uint32_t rank;
	uint64_t word_ranks;
	uint64_t words[8];
};

static uint64_t rank_of(struct memory *memory, uint64_t index, uint64_t position)
{
	struct rank_block block;

	if (position < DIRECT_POSITIONS)
		return memory_u64(memory, index + position / 9 * 8) >> position % 9 * 7 & 127;
	position -= DIRECT_POSITIONS;
	if (!memory_read(memory, index + DIRECT_SIZE + position / 512 * sizeof(block), &block,
			 sizeof(block)))
		return 0;
	uint64_t word = position % 512 / 64;

	return block.rank + (word ? block.word_ranks >> (word - 1) * 9 & 511 : 0) +
	       __builtin_popcountll(block.words[word] << (63 - position % 64));
}

static uint32_t line_of(const struct ruby_heap *heap, uint64_t body, uint32_t position)
{
	const struct ruby_release *release = heap->layout->release;
	struct memory *memory = heap->memory;
	uint64_t lines = body + release->body_lines;
	uint32_t count = memory_u32(memory, lines + LINES_COUNT);

	if (!position)
		return memory_u32(memory, body + BODY_FIRST_LINE) >> release->has_tagged_first_line;
	/* The position is that of the next instruction. */
	uint64_t rank =
		count == 1 ? 1
			   : rank_of(memory, memory_u64(memory, lines + LINES_INDEX), position - 1);

	if (!rank || rank > count)
		return 0;
	return memory_u32(memory,
			  memory_u64(memory, lines + LINES_ROWS) + (rank - 1) * LINES_ROW_SIZE);
}

/* Appends "Class#" or "Class.", or nothing if the method belongs to nothing that has a name. */
static bool append_owner(const struct ruby_heap *heap, uint64_t entry, struct buffer *out)
{
	const struct ruby_layout *layout = heap->layout;
	CLEANUP(buffer_deinit) struct buffer name = {};
	uint64_t owner = memory_u64(heap->memory, entry + ENTRY_OWNER);
	bool is_class = ruby_has_type(heap, owner, TYPE_CLASS);
	bool is_singleton =
		is_class && memory_u64(heap->memory, owner) >> layout->release->singleton_bit & 1;

	if (!is_class && !ruby_has_type(heap, owner, TYPE_MODULE))
		return false;
	if (is_singleton)
		owner = ruby_class_field(heap, owner, layout->class_attached);

	uint64_t string = ruby_class_field(heap, owner, layout->class_name);

	if (string < MEMORY_PAGE_SIZE)
		return true;
	if (!ruby_append_string(heap, string, &name))
		return false;
	/* What is nested in a class without a name gets that one's address. */
	if (name.data[0] != '#')
		buffer_printf(out, "%s%c", name.data, is_singleton ? '.' : '#');
	return true;
}

static bool append_label(const struct ruby_heap *heap, uint64_t body, uint64_t entry,
			 struct buffer *out)
{
	CLEANUP(buffer_deinit) struct buffer label = {};
	CLEANUP(buffer_deinit) struct buffer base = {};
	struct memory *memory = heap->memory;

	if (!ruby_append_string(heap, memory_u64(memory, body + BODY_LABEL), &label) ||
	    !ruby_append_string(heap, memory_u64(memory, body + BODY_BASE_LABEL), &base))
		return false;
	size_t prefix = label.size - min_u64(base.size, label.size);
	bool is_in_method = entry && strcmp((char *)label.data + prefix, (char *)base.data) == 0 &&
			    memory_u64(memory, memory_u64(memory, entry + ENTRY_DEFINITION) +
						       DEFINITION_CODE) ==
				    memory_u64(memory, body + heap->layout->release->body_method);

	buffer_printf(out, "%.*s", (int)prefix, label.data);
	if (is_in_method && !append_owner(heap, entry, out))
		return false;
	buffer_printf(out, "%s", label.data + prefix);
	return true;
}

/* Whether the frame's addresses still hold what they held at the sample. */
static bool is_unchanged(const struct ruby_heap *heap, const struct managed_frame *frame)
{
	struct memory *memory = heap->memory;
	uint64_t code = frame->method & ADDRESS_MASK;
	uint64_t entry = frame->check & ADDRESS_MASK;
	uint64_t hash = 0;

	if ((entry && !ruby_has_type(heap, entry, TYPE_METHOD_ENTRY)) ||
	    (code && !ruby_has_type(heap, code, TYPE_CODE)))
		return false;
	if (entry)
		hash = walker_hash_target(hash, memory,
					  memory_u64(memory, entry + ENTRY_DEFINITION) +
						  DEFINITION_NAME,
					  DEFINITION_SIZE - DEFINITION_NAME);
	if (code) {
		uint64_t body = memory_u64(memory, code + CODE_BODY);

		hash = walker_hash_target(hash, memory, body + BODY_PATH, BODY_LOCATION_SIZE);
		hash = walker_hash_target(hash, memory,
					  memory_u64(memory, body + BODY_LABEL) + STRING_LENGTH,
					  OBJECT_SIZE - STRING_LENGTH);
	}
	return (code || entry) && frame->method == (code | hash << ADDRESS_BITS) &&
	       frame->check == (entry | (hash & ~ADDRESS_MASK));
}

bool ruby_describe(const void *state, struct memory *memory, const struct managed_frame *frame,
		   struct frame_names *names)
{
	const struct ruby_heap *heap = &(struct ruby_heap){ state, memory };
	CLEANUP(buffer_deinit) struct buffer name = {};
	CLEANUP(buffer_deinit) struct buffer file = {};
	uint64_t code = frame->method & ADDRESS_MASK;
	uint64_t entry = frame->check & ADDRESS_MASK;
	uint32_t line = 0;

	if (frame->method == COLLECTOR_METHOD) {
		frame_names_add(names, "(garbage collection)", "", 0);
		return true;
	}
	if (code) {
		uint64_t body = memory_u64(memory, code + CODE_BODY);
		uint64_t path = memory_u64(memory, body + BODY_PATH);

		if (!append_label(heap, body, entry, &name))
			return false;
		/* A pair has the path as it was given, and then the absolute one. */
		if (ruby_append_string(heap, path, &file) ||
		    ruby_append_string(heap, ruby_array_element(heap, path, 1), &file) ||
		    ruby_append_string(heap, ruby_array_element(heap, path, 0), &file))
			line = line_of(heap, body, frame->position);
	} else {
		uint64_t id = memory_u64(memory, memory_u64(memory, entry + ENTRY_DEFINITION) +
							 DEFINITION_NAME);

		if (!append_owner(heap, entry, &name) ||
		    !ruby_append_string(heap, ruby_symbol_string(heap, id), &name))
			return false;
	}
	if (name.failed || !is_unchanged(heap, frame))
		return false;
	frame_names_add(names, (char *)name.data, file.size ? (char *)file.data : "", line);
	return true;
}
