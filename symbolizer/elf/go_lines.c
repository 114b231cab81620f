#include "symbolizer/elf/go_lines.h"

#define MAX_DEPTH 128

/* The two fields of a runtime.inlinedCall that are used. */
struct inlined_call {
	uint32_t name;
	uint32_t caller_offset; /* of an instruction that has the line of the call */
};

struct go_lines *go_lines_create(const struct elf_file *file)
{
	struct go_lines *lines = calloc(1, sizeof(*lines));

	if (lines)
		lines->table = go_table_of(file);
	return lines;
}

void go_lines_destroy(struct go_lines *lines)
{
	if (!lines)
		return;
	intern_table_deinit(&lines->texts);
	vector_deinit(&lines->frames);
	free(lines);
}

static const char *keep_text(struct go_lines *lines, uint64_t position)
{
	CLEANUP(buffer_deinit) struct buffer text = {};
	size_t count = lines->texts.values.count;
	const char *kept = go_table_text(&lines->table, position, &text)
				   ? intern_copy(&lines->texts, (const char *)text.data)
				   : NULL;

	if (lines->texts.values.count > count)
		lines->memory += text.size + 2 * sizeof(struct interned);
	return kept;
}

static struct source_frame line_at(struct go_lines *lines, const struct go_function *function,
				   uint64_t address)
{
	const struct go_table *table = &lines->table;
	int32_t file = go_value_at(table, function, function->files, address);
	int32_t line = go_value_at(table, function, function->lines, address);
	uint32_t name;

	if (file < 0 || line < 0 ||
	    elf_file_read(table->file, function->unit + file * sizeof(name), &name, sizeof(name)) !=
		    sizeof(name) ||
	    name >= table->values - table->files)
		return (struct source_frame){};
	return (struct source_frame){ .file = keep_text(lines, table->files + name), .line = line };
}

static bool read_call(const struct go_table *table, const struct go_function *function,
		      uint64_t index, struct inlined_call *call)
{
	uint64_t offset = table->is_before_1_20 ? 20 * index + 12 : 16 * index + 4;

	return function->inlined_calls &&
	       elf_file_read(table->file, function->inlined_calls + offset, call, sizeof(*call)) ==
		       sizeof(*call) &&
	       call->name < table->units - table->names &&
	       call->caller_offset < function->end - function->start;
}

size_t go_lines_find(struct go_lines *lines, const struct go_function *function, uint64_t address,
		     const struct source_frame **frames)
{
	const struct go_table *table = &lines->table;
	int32_t inner_index = INT32_MAX;

	if (!vector_reserve(&lines->frames, MAX_DEPTH))
		return 0;
	*frames = lines->frames.items;
	for (size_t depth = 0; depth < MAX_DEPTH; depth++) {
		int32_t index = go_value_at(table, function, function->call_indices, address);
		struct source_frame *frame = &lines->frames.items[depth];
		struct inlined_call call;

		*frame = line_at(lines, function, address);
		if (index < 0)
			return depth + 1;
		/* A call comes after its caller in the list. With no sound list, keep the line. */
		if (index >= inner_index || !read_call(table, function, index, &call) ||
		    !(frame->function = keep_text(lines, table->names + call.name)))
			break;
		inner_index = index;
		address = function->start + call.caller_offset;
	}
	lines->frames.items[0].function = NULL;
	return 1;
}
