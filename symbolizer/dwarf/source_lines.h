/* Source lines and inlined calls from a file's DWARF, as `addr2line -i` gives them. */
#pragma once

#include "symbolizer/search/file.h"

struct source_lines;

/* Borrows `file`. NULL if it has no usable DWARF. */
struct source_lines *source_lines_create(const struct elf_file *file, struct file_search *search);
void source_lines_destroy(struct source_lines *lines);
size_t source_lines_memory(const struct source_lines *lines);

/* The frames at a link-time address, innermost first. They live as long as `lines`. */
size_t source_lines_find(struct source_lines *lines, uint64_t address,
			 const struct source_frame **frames);
