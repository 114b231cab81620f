/*
 * A worker that was forked before the recording began runs code that only its parent's perf map
 * lists. This gives those lines, once. It leaves out what the parent has compiled since.
 */
#pragma once

#include "formats/jit/perf_map.h"
#include "runtimes/runtime_process.h"

/* A zeroed struct has not been looked for. */
struct parent_map {
	bool was_sought;
	struct target *parent; /* NULL unless there is more to read */
	bool predates_fork;
	struct perf_map map;
};

void parent_map_deinit(struct parent_map *inherited);
/* The next line, until the next call. False at the end, or if the process has used up its share. */
bool parent_map_next(struct parent_map *inherited, struct runtime_process *process,
		     struct code_info *code);
