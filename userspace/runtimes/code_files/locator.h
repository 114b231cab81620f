/* Where a process's jitdump and perf map are found: in its root when live, and else on our side. */
#pragma once

#include <limits.h>

#include "runtimes/runtime_process.h"

struct found_file {
	struct target_file file;
	char path[PATH_MAX];
	bool is_stale;        /* it has not changed since before the process was born */
	uint64_t marker_time; /* when the jitdump's header was written, if known, else 0 */
};

/* Both operations report what is wrong with a file, and return false if they opened none. */
struct file_locator {
	bool files_grow;
	/* `path` is as the process knows it. */
	bool (*open)(struct runtime_process *process, const char *path, struct found_file *out);
	/* The same for the jitdump that `marker` maps. */
	bool (*open_marked)(struct runtime_process *process, const char *path,
			    const struct event *marker, struct found_file *out);
};

extern const struct file_locator live_file_locator;
extern const struct file_locator recorded_file_locator;

static inline uint64_t found_file_wall_time(const struct found_file *found)
{
	return found->file.status.st_mtim.tv_sec * SECOND + found->file.status.st_mtim.tv_nsec;
}
