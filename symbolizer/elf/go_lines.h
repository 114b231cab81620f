/* Source lines and inlined calls from Go's function table, as its own tracebacks give them. */
#pragma once

#include "common/intern.h"
#include "symbolizer/elf/go_table.h"

struct go_lines {
	struct go_table table; /* empty if the file has none */
	size_t memory;

	/* Private. */
	struct intern_table texts;
	VECTOR(struct source_frame) frames;
};

/* Borrows `file`. NULL if memory ran out. */
struct go_lines *go_lines_create(const struct elf_file *file);
void go_lines_destroy(struct go_lines *lines);

/*
 * The frames at a link-time address of `function`, innermost first, or none. They hold until the
 * next call, and their strings live as long as `lines`.
 */
size_t go_lines_find(struct go_lines *lines, const struct go_function *function, uint64_t address,
		     const struct source_frame **frames);
