/*
 * Reads a perf map, "START SIZE NAME" a line with both numbers in hexadecimal, as it grows. Any
 * usual spelling of numbers, spaces and line ends gives the same result. A bad line is counted and
 * skipped.
 */
#pragma once

#include "formats/jit/file_tail.h"
#include "symbolizer/code.h"

#define PERF_MAP_MAX_LINE (64 << 10)

struct perf_map {
	struct file_tail tail;
	uint64_t good_lines;
	uint64_t bad_lines;
	uint64_t first_bad_line; /* counted from 1 */

	uint64_t line_number;
	bool is_in_long_line;
	struct buffer name;
};

/* Frees what a zeroed or used map holds, and starts at the top of `fd`, which it borrows. */
void perf_map_reset(struct perf_map *map, int fd);

/*
 * Gives the next entry among the lines that start before the offset `limit`, valid until the next
 * call. A last line with no newline is held back unless `is_complete` says that no more will come.
 */
bool perf_map_next(struct perf_map *map, uint64_t limit, bool is_complete, struct code_info *code);
