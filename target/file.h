/*
 * Opens files that an untrusted process names. A path never leads outside the process's root,
 * whatever links and ".." it holds. Only regular files are opened, so no call waits on a FIFO or
 * wakes a device.
 */
#pragma once

#include <sys/types.h>

#include "common/error.h"

/* Zeroed rules accept any regular file. */
struct target_file_rules {
	bool refuse_link; /* the last component must not be a symbolic link */
	bool check_owner; /* the file must belong to `owner` or to root */
	uid_t owner;
};

/* A descriptor of the process's root folder, which outlives the process. -1 with errno if none. */
int target_root_open(int pid);

/*
 * Opens `path` under the folder `root` for reading. `rules` may be NULL. The error's code is ENOENT
 * for a missing file, ELOOP for a refused link, EINVAL for a file that is not regular and EPERM for
 * another user's.
 */
struct error *target_file_open(int root, const char *path, const struct target_file_rules *rules,
			       int *fd);

/* An O_PATH descriptor of anything under `root`, such as a folder or a socket. -1 with errno. */
int target_path_open(int root, const char *path, bool follow_last_link);

/* Opens for reading the regular file behind an O_PATH descriptor. -1 with errno. */
int target_file_reopen(int path_fd);
