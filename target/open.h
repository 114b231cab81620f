/*
 * Opens a live target's files without ever waiting long, under the rules of target/file.h. A file
 * on a file system that can stall, such as FUSE or NFS, is read by a helper process, and the caller
 * gets a copy in memory. So no call on a descriptor from here blocks, and close() is all that it
 * needs.
 *
 * The code of an error is that of target_file_open(), or else the error has been reported already:
 * EFBIG if there is no room for a copy, and EAGAIN if the file system has not answered yet or we
 * are out of descriptors. After EAGAIN, ask again in a later round.
 */
#pragma once

#include <sys/stat.h>

#include "target/file.h"
#include "target/target.h"

struct target_file {
	int fd;
	/* Of the original when it was opened. A copy has its own inode, but the same times. */
	struct stat status;
};

/* By the path that the process knows, inside its root, also after it has exited. */
struct target_error *target_open(struct target *target, const char *path,
				 const struct target_file_rules *rules, struct target_file *out);
/* The same in another root, on the target's behalf. `root` may be NULL, which holds nothing. */
struct target_error *target_open_in(struct target *target, struct root *root, const char *path,
				    const struct target_file_rules *rules, struct target_file *out);
/* Through a link in /proc/PID: "exe", "fd/3" or "map_files/START-END". `rules` may be NULL. */
struct target_error *target_open_link(struct target *target, const char *link,
				      const struct target_file_rules *rules,
				      struct target_file *out);
/* An O_PATH descriptor of a folder, socket or file in its root. EREMOTE if using it could block. */
struct target_error *target_open_path(struct target *target, const char *path,
				      bool follow_last_link, int *fd);

/*
 * What the kernel has cached of a path in `root`, or if that is NULL of a link in /proc/PID. False
 * with errno, which is EREMOTE if finding the path could block.
 */
bool target_stat(struct target *target, struct root *root, const char *path, struct statx *status);
