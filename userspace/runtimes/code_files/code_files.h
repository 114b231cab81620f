/*
 * The jitdump and the perf map of one process, as two time-ordered sources of code.
 *
 * Where a process has both, the jitdump knows better, and the map only fills its gaps.
 */
#pragma once

#include "formats/jit/jitdump.h"
#include "formats/jit/perf_map.h"
#include "runtimes/stage/jit_process.h"

/* When the bytes up to `size` appeared, for a file that has no times of its own. */
struct arrival {
	uint64_t size;
	uint64_t earliest;
	uint64_t latest;
	uint64_t last_write; /* the last of them came no sooner than this */
};

struct code_file {
	int fd; /* -1 until found */
	char *path;
	bool is_refused;
	uint64_t stale_wall_time; /* that of an earlier process's file, while it stays unchanged */
	uint64_t checked_time;    /* when it was last seen without what comes next */
	VECTOR(struct arrival) arrivals;
	uint64_t limit; /* the offset at which this round's reading ends */
	uint64_t freed;

	bool has_next;
	uint64_t next_time;
	struct code_info next;
	uint64_t retired_start; /* code that `next` puts an end to, as in an unload event */
	uint64_t retired_size;
	struct buffer scratch;
};

/* The largest entry so far among the lines of a map that arrived together. */
struct widest_line {
	uint64_t arrival_size;
	uint64_t start;
	uint64_t size;
};

enum dump_clock {
	DUMP_CLOCK_UNKNOWN, /* no record has been read */
	DUMP_CLOCK_SHIFTED, /* by `clock_shift` */
	DUMP_CLOCK_USELESS,
};

struct code_files {
	struct code_file dump_file;
	struct jitdump dump;
	bool has_marker;
	uint64_t marker_time; /* 0 unless the mapping was seen being made */
	enum dump_clock clock;
	uint64_t clock_shift;
	uint64_t clock_error;
	uint64_t newest_time; /* of the loads read, on the dump's clock */
	uint64_t repeat_time; /* a compacted dump repeats the loads before this */

	struct code_file map_file;
	struct perf_map map;
	struct widest_line widest;
	uint64_t search_time;

	/* With both files: reads the dump ahead, to tell which lines repeat it. */
	struct jitdump scout;
	struct hash_map in_dump;
	bool is_dump_whole;
	uint64_t map_floor; /* the time of the last line that the dump had too */

	/* With a map that is rewritten whole: a hash of each entry and, below it, its edition. */
	struct hash_map in_map;
	uint8_t edition;
	bool needs_sweep;
};

/* code_search.c */

bool mapping_is_jitdump_marker(const struct mapping_info *mapping);
/* Opens the jitdump at once, since it may soon be unlinked. */
struct error *code_files_take_marker(struct jit_process *process, const struct event *mapping);
/* Looks for the files that have not been found, and for a map that has been replaced. */
struct error *code_files_search(struct jit_process *process);

/* code_files.c */

struct error *code_files_create(struct jit_process *process);
void code_files_destroy(struct code_files *files);
/* Starts one of the files afresh, on `fd`, which it takes over. */
void code_files_restart(struct code_files *files, struct code_file *file, int fd);
/* Finds out what has been written, and grants a round's worth of reading. */
struct error *code_files_refresh(struct jit_process *process);
/* The file whose `next` is earliest, the jitdump first, or NULL. Clear `has_next` to go on. */
struct error *code_files_peek(struct jit_process *process, struct code_file **out);
/* Whether this round's reading ended before the files did. */
bool code_files_are_behind(const struct code_files *files);
/* Sends notices about all that could not be used. */
struct error *code_files_report(struct jit_process *process);
