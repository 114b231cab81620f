/*
 * The one parser of /proc. It goes by bare pid, so what it reads may belong to the pid's next
 * owner: check target_is_alive() afterwards where that matters. Any thread may call these.
 */
#pragma once

#include "common/file.h"
#include "common/vector.h"

/* False where /proc shows another pid namespace's processes, as after a bare `unshare -p`. */
bool procfs_is_ours(void);
/* The inode of this process's pid namespace, or 0 for the host's. False, with errno, if unknown. */
bool procfs_read_pid_namespace(uint64_t *inode);
struct error *procfs_list_processes(int_vector *pids);
/* Appends nothing if the process is gone. */
struct error *procfs_list_threads(int pid, int_vector *tids);
/* Replaces `contents` with /proc/PID/NAME, of at most 2 MiB, and an uncounted NUL. Sets errno. */
bool procfs_read(int pid, const char *name, struct buffer *contents);
/* The value of a variable in the contents of "environ", or NULL. */
const char *procfs_find_variable(const struct buffer *environment, const char *name);

struct procfs_stat {
	char state;
	bool is_exiting;
	bool is_fork; /* it has not execed since */
	int parent_pid;
	uint64_t thread_count;
	uint64_t start_ticks; /* since boot */
	uint64_t stack_start; /* differs after an exec; 0 without the right to read its memory */
};

bool procfs_read_stat(int tid, struct procfs_stat *out);

struct procfs_status {
	int pid;                 /* of the thread's process */
	int inner_pid;           /* as the process knows itself, inside its pid namespace */
	struct file_owner owner; /* of the files that it makes */
	uint64_t caught_signals; /* bit N - 1 for signal N */
};

bool procfs_read_status(int tid, struct procfs_status *out);
/* The process that the thread belongs to, or 0. */
int procfs_process_of(int tid);
/* False once it has begun to exit. */
bool procfs_thread_is_alive(int tid);
/* The leader, or if that has exited and so shows no memory, another thread. 0 if none is alive. */
int procfs_live_thread(int pid);
/* Whether the descriptor's link starts with `prefix`, such as "socket:". The file is not touched.
 */
bool procfs_fd_link_starts_with(int tid, uint32_t fd, const char *prefix);
/* What the process's time namespace adds to CLOCK_MONOTONIC. */
int64_t procfs_clock_offset(int pid);

/* A line of /proc/PID/maps. */
struct procfs_mapping {
	uint64_t start;
	uint64_t end;
	uint64_t offset;
	dev_t device;
	uint64_t inode;
	bool is_code;
	bool is_private;
	char *path; /* "" if none; may end in " (deleted)"; the caller's until the next line */
};

struct procfs_maps {
	FILE *file; /* NULL, with errno set, if the list could not be opened */
	bool only_code;
	char *line;
	size_t capacity;
};

/* CLEANUP(procfs_maps_close) struct procfs_maps maps = procfs_maps_open(pid, false); */
struct procfs_maps procfs_maps_open(int tid, bool only_code);
bool procfs_maps_next(struct procfs_maps *maps, struct procfs_mapping *out);
void procfs_maps_close(struct procfs_maps *maps);

enum mapping_kind {
	MAPPING_FILE,
	MAPPING_ANONYMOUS,
	MAPPING_SHARED_MEMORY, /* a file under /dev/shm, which may hold a program or JIT code */
};

/* By a path from /proc, from the kernel's records or from a recording. */
enum mapping_kind mapping_kind_of(const char *path);
