/* Reads from /proc what the kernel reported before anyone was listening. */
#pragma once

#include "common/vector.h"
#include "stream/sink.h"

/* False where /proc shows another pid namespace's processes, as after a bare `unshare -p`. */
bool procfs_is_ours(void);
struct error *procfs_list_processes(int_vector *pids);
/* Appends nothing if the process is gone. */
struct error *procfs_list_threads(int pid, int_vector *tids);
/* The process that the thread belongs to, or 0. */
int procfs_process_of(int tid);
/* False once it has begun to exit. */
bool procfs_thread_is_alive(int tid);

enum procfs_result {
	PROCFS_DESCRIBED,
	PROCFS_GONE,
	PROCFS_DENIED, /* only its names were sent */
};

/* Sends an exec, the threads' names and the executable mappings, all stamped with `time`. */
struct error *procfs_describe(int pid, uint64_t time, struct sink *sink,
			      enum procfs_result *result);
