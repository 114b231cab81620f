/*
 * The function table that Go 1.18 and later keep for their own tracebacks, even in a stripped
 * program. It is read from the file at each lookup, and so takes no memory.
 */
#pragma once

#include <gelf.h>

#include "common/buffer.h"

/* Positions are in the file. A zeroed table is empty. */
struct go_table {
	int fd; /* borrowed */
	uint32_t function_count;
	uint8_t instruction_size;
	uint8_t flags_offset; /* in a function's record */
	uint64_t text_address;
	uint64_t names;
	uint64_t values;
	uint64_t functions;
};

struct go_function {
	uint64_t start;
	uint64_t end;
	uint64_t name;
	uint64_t frame_sizes; /* 0 if it has none */
	bool is_outermost;
	bool switches_stacks;
};

/* Goes through the runs of a function's code. `size` holds from `start` to `end`. */
struct go_frame_sizes {
	uint64_t start;
	uint64_t end;
	int32_t size;

	const struct go_table *table;
	uint64_t position;
};

/* Empty unless the file has a table that we can read. */
struct go_table go_table_of(Elf *elf, int fd);
bool go_table_find(const struct go_table *table, uint64_t address, struct go_function *out);
/* Appends the name, and a terminator that the buffer's size leaves out. */
bool go_function_name(const struct go_table *table, const struct go_function *function,
		      struct buffer *name);

struct go_frame_sizes go_frame_sizes_of(const struct go_table *table,
					const struct go_function *function);
bool go_frame_sizes_next(struct go_frame_sizes *sizes);
