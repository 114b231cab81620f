/* Whole-file reads and writes that survive short counts and EINTR. */
#pragma once

#include <sys/types.h>

#include "common/buffer.h"
#include "common/error.h"

/* Who should own the files that a privileged run makes for a user. */
struct file_owner {
	uid_t uid;
	gid_t gid;
};

/*
 * Replaces `contents` with the file, followed by a NUL that its size does not count. Works on /proc
 * and /sys. Fails with EFBIG past `limit` bytes.
 */
struct error *file_read(const char *path, size_t limit, struct buffer *contents);
/* The first line of a small file, without its newline. False if it cannot be read. */
bool file_read_line(char *line, size_t size, const char *path_format, ...) printf_like(3);
/* The integer that a sysctl-style file holds, or `fallback`. */
long file_read_number(const char *path, long fallback);
/* 0, or an errno value. */
int file_write_all(int fd, const void *data, size_t size);
