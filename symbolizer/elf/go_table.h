/*
 * The function table that Go 1.18 and later keep for their own tracebacks, even in a stripped
 * program. It is read from the file at each lookup, and so takes no memory.
 */
#pragma once

#include "symbolizer/elf/file.h"

/* Positions are in the file. A zeroed table is empty. */
struct go_table {
	const struct elf_file *file; /* borrowed */
	uint32_t function_count;
	uint8_t instruction_size;
	bool is_before_1_20;
	uint64_t text_address;
	uint64_t names;
	uint64_t units;
	uint64_t files;
	uint64_t values;
	uint64_t functions;
	uint64_t function_data; /* 0 if it was not found */
};

/* All but the two addresses are positions in the file, or 0 for what the function lacks. */
struct go_function {
	uint64_t start;
	uint64_t end;
	uint64_t name;
	uint64_t unit; /* its list of source files */
	uint64_t inlined_calls;
	/* For go_values_of(). */
	uint64_t frame_sizes;
	uint64_t files; /* indices in `unit` */
	uint64_t lines;
	uint64_t call_indices; /* in `inlined_calls`, or -1 */
	bool is_outermost;
	bool switches_stacks;
	bool is_assembly;
};

/* Goes through the runs of a function's code. `value` holds from `start` to `end`. */
struct go_values {
	uint64_t start;
	uint64_t end;
	int32_t value;

	const struct go_table *table;
	uint64_t position; /* of `bytes` */
	size_t size;
	size_t used;
	uint8_t bytes[256];
};

/* Empty unless the file has a table that we can read. */
struct go_table go_table_of(const struct elf_file *file);
bool go_table_find(const struct go_table *table, uint64_t address, struct go_function *out);
/* Meant for the runtime's own functions, which come first. */
bool go_table_find_name(const struct go_table *table, const char *name, struct go_function *out);
/* Appends the name at a position, and a terminator that the buffer's size leaves out. */
bool go_table_text(const struct go_table *table, uint64_t position, struct buffer *text);

struct go_values go_values_of(const struct go_table *table, const struct go_function *function,
			      uint64_t position);
bool go_values_next(struct go_values *values);
/* The value at an address of the function, or -1. */
int32_t go_value_at(const struct go_table *table, const struct go_function *function,
		    uint64_t position, uint64_t address);
