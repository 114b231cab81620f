/*
 * Opens files that an untrusted process names. A path never leads outside the process's root,
 * whatever links and ".." it holds. Only regular files are opened, so no call waits on a FIFO or
 * wakes a device. They do wait on a stalled file system, so for a live process use target/open.h.
 */
#pragma once

#include <sys/stat.h>

#include "common/error.h"

/* Zeroed rules accept any regular file. */
struct target_file_rules {
	bool refuse_link; /* the last component must not be a symbolic link */
	bool check_owner; /* the file must belong to `owner` or to root */
	uid_t owner;
	bool may_grow; /* a copy that target/open.h makes must follow what is appended */
};

/* Why a file may not be opened, with an errno value in `code`, or NULL. `rules` may be NULL. */
const char *target_file_refusal(const struct stat *status, const struct target_file_rules *rules,
				int *code);

/*
 * Opens `path` under the folder `root` for reading. `rules` may be NULL. The error's code is ENOENT
 * for a missing file, ELOOP for a refused link, EINVAL for a file that is not regular and EPERM for
 * another user's.
 */
struct error *target_file_open(int root, const char *path, const struct target_file_rules *rules,
			       int *fd);

/* An O_PATH descriptor of anything under `root`, such as a folder or a socket. -1 with errno. */
int target_path_open(int root, const char *path, bool follow_last_link);

struct path_guard {
	bool (*allows)(void *context, int path_fd);
	void *context;
};

/* The same, but fails with EREMOTE before it asks anything of a folder or file that is refused. */
int target_path_open_guarded(int root, const char *path, bool follow_last_link,
			     const struct path_guard *guard);

/* Opens for reading the regular file behind an O_PATH descriptor. -1 with errno. */
int target_file_reopen(int path_fd);
