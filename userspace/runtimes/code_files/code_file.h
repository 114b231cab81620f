/* What a jitdump and a perf map share as sources: being found, being followed, and being dated. */
#pragma once

#include "formats/jit/file_tail.h"
#include "runtimes/code_files/locator.h"
#include "runtimes/code_source.h"

/* When the bytes up to `size` appeared, for a file that has no times of its own. */
struct arrival {
	uint64_t size;
	uint64_t earliest;
	uint64_t latest;
	uint64_t last_write; /* the last of them came no sooner than this */
};

struct code_file {
	struct code_source source;
	struct runtime_process *process;
	const struct file_locator *locator;
	struct file_tail *tail; /* its reader's. The file owns tail->fd, which is -1 until found. */
	/* Makes the reader start at the top of `fd`. */
	void (*reset_reader)(struct code_file *file, int fd);
	char *path;
	struct stat status;       /* when it was opened */
	uint64_t search_time;     /* when it is next looked for */
	uint64_t checked_time;    /* when it was last seen without what comes next */
	uint64_t stale_wall_time; /* that of an earlier process's file, while it stays unchanged */
	VECTOR(struct arrival) arrivals;
	uint64_t freed_size;
	uint32_t copied_count; /* methods whose machine code was read in this round */

	bool has_next;
	bool has_sent_unload;
	struct event next;
	struct event unload; /* goes before `next` unless its start is 0 */
	struct buffer scratch;
	struct buffer machine_code;
};

void code_file_init(struct code_file *file, const struct code_source_operations *operations,
		    struct runtime_process *process, struct file_tail *tail,
		    void (*reset_reader)(struct code_file *file, int fd));
void code_file_deinit(struct code_file *file);
/* Starts at the top of the file that was found, which it takes over. */
void code_file_adopt(struct code_file *file, struct found_file *found);
bool code_file_is_same(const struct code_file *file, const struct found_file *found);
/* Whether to look for the file now: every round at first, and less often later. */
bool code_file_search_is_due(struct code_file *file);
/* Looks for FOLDER/NAME, unless the file has been found or `folder` is NULL. */
void code_file_search(struct code_file *file, const char *folder, const char *name);
/*
 * Once the old file has been read, moves to one that was renamed into its place, unless a marker
 * will tell of that, or to a new copy of it.
 */
void code_file_follow_replacement(struct code_file *file, bool awaits_marker);
/*
 * Learns what has been written since `now` of the call before. With `restarts_on_touch`, a change
 * that is no plain append, or any change to a stale file, means new contents.
 */
void code_file_refresh(struct code_file *file, uint64_t now, bool restarts_on_touch);
/* Sets `next` to a load that ends at the tail's position, dated by when that appeared. */
void code_file_set_next(struct code_file *file, const struct code_info *code);
/* The same for code from another file, which was there before the process was first seen. */
void code_file_set_old(struct code_file *file, const struct code_info *code);

/* These two serve as the operations of `source`. */
struct event *code_file_pop(struct code_source *source);
void code_file_restart(struct code_source *source, uint64_t time);
