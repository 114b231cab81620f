#include "hook/mono/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define KEPT_CAPACITY (256 << 10)

/* Not fstat(): once a file's times are asked for, its next write must update them, slowly. */
static bool identify(int fd, struct statx *status)
{
	return statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_NLINK, status) == 0;
}

static dev_t device_of(const struct statx *status)
{
	return makedev(status->stx_dev_major, status->stx_dev_minor);
}

static bool is_our_file(const struct output *output, int fd, struct statx *status)
{
	return identify(fd, status) && device_of(status) == output->device &&
	       status->stx_ino == output->inode;
}

/* A daemon may close every descriptor and reuse ours for a file of its own. */
static bool check_descriptor(struct output *output, struct statx *status)
{
	if (is_our_file(output, output->fd, status))
		return true;
	output->fd = open(output->path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	if (output->fd < 0)
		return false;
	if (is_our_file(output, output->fd, status)) {
		flock(output->fd, LOCK_SH | LOCK_NB);
		return true;
	}
	close(output->fd);
	output->fd = -1;
	return false;
}

/* A program that starts without standard output must not print into our file. */
static int above_standard_streams(int fd)
{
	if (fd > STDERR_FILENO)
		return fd;

	int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	close(fd);
	return moved;
}

bool output_create(struct output *output, const char *folder)
{
	struct statx status;

	*output = (struct output){};
	if (snprintf(output->path, PATH_MAX, "%s/.mixprof-%d.XXXXXX", folder, getpid()) >= PATH_MAX)
		return false;
	output->fd = mkostemp(output->path, O_CLOEXEC);
	if (output->fd < 0)
		return false;
	output->fd = above_standard_streams(output->fd);
	if (!identify(output->fd, &status)) {
		unlink(output->path);
		return false;
	}
	output->device = device_of(&status);
	output->inode = status.stx_ino;
	output->is_open = true;
	/* Says that the file is in use, to other hooks and to systemd-tmpfiles. */
	flock(output->fd, LOCK_SH | LOCK_NB);
	return true;
}

bool output_publish(struct output *output, const char *name)
{
	int folder_length = strrchr(output->path, '/') - output->path;
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%.*s/%s", folder_length, output->path, name) >=
		    PATH_MAX ||
	    !output_flush(output) || rename(output->path, path) != 0)
		return false;
	memcpy(output->path, path, sizeof(path));
	output->is_published = true;
	return true;
}

void output_close(struct output *output)
{
	struct statx status;

	if (output->is_open && !output->is_published)
		unlink(output->path);
	if (output->is_open && is_our_file(output, output->fd, &status))
		close(output->fd);
	buffer_deinit(&output->pending);
	output->is_open = false;
}

static int write_pending(struct output *output)
{
	struct buffer *pending = &output->pending;
	struct rlimit limit;
	struct statx status;

	if (!check_descriptor(output, &status))
		return EBADF;
	/* Writing past this limit would kill the process with SIGXFSZ. */
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && output->size + pending->size > limit.rlim_cur)
		return EFBIG;
	while (pending->size) {
		ssize_t written = pwrite(output->fd, pending->data, pending->size, output->size);

		if (written < 0 && errno == EINTR)
			continue;
		if (written <= 0)
			return written < 0 ? errno : ENOSPC;
		output->size += written;
		buffer_consume(pending, written);
	}
	if (pending->capacity > KEPT_CAPACITY)
		buffer_deinit(pending);
	return 0;
}

bool output_flush(struct output *output)
{
	output->error = output->pending.size ? write_pending(output) : 0;
	return !output->error;
}

bool output_is_reachable(struct output *output)
{
	struct statx status;

	return check_descriptor(output, &status);
}

bool output_is_linked(struct output *output)
{
	struct statx status;

	return check_descriptor(output, &status) && status.stx_nlink > 0;
}
