#include "target/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#define MAX_LINKS 40
#define MAX_DEPTH 64
#ifndef RESOLVE_CACHED
#define RESOLVE_CACHED 0x20
#endif

/* The folders entered so far. ".." pops one, so it cannot climb out of the first. */
struct walk {
	int fds[MAX_DEPTH];
	int depth;
	char rest[PATH_MAX];
	const struct path_guard *guard; /* or NULL */
};

static void walk_rise(struct walk *walk, int depth)
{
	int saved = errno;

	while (walk->depth > depth)
		close(walk->fds[walk->depth--]);
	errno = saved;
}

/* Puts the text of the link that the walk stands on before `remainder`. */
static bool walk_follow(struct walk *walk, const char *remainder)
{
	char joined[PATH_MAX];
	ssize_t length = readlinkat(walk->fds[walk->depth], "", joined, sizeof(joined));

	if (length <= 0)
		return false;
	if (length + 1 + strlen(remainder) >= sizeof(joined)) {
		errno = ENAMETOOLONG;
		return false;
	}
	sprintf(joined + length, "/%s", remainder);
	memcpy(walk->rest, joined, strlen(joined) + 1);
	walk_rise(walk, joined[0] == '/' ? 0 : walk->depth - 1);
	return true;
}

static bool is_allowed(const struct path_guard *guard, int fd)
{
	if (!guard || guard->allows(guard->context, fd))
		return true;
	errno = EREMOTE;
	return false;
}

static bool walk_path(struct walk *walk, bool follow_last_link)
{
	char *next = walk->rest;
	int links = 0;

	for (char *name; (name = strtok_r(NULL, "/", &next));) {
		struct stat status;

		if (strcmp(name, ".") == 0)
			continue;
		if (strcmp(name, "..") == 0) {
			walk_rise(walk, walk->depth ? walk->depth - 1 : 0);
			continue;
		}
		if (walk->depth + 1 == MAX_DEPTH || links > MAX_LINKS) {
			errno = ELOOP;
			return false;
		}
		int fd = openat(walk->fds[walk->depth], name, O_PATH | O_NOFOLLOW | O_CLOEXEC);

		if (fd < 0)
			return false;
		walk->fds[++walk->depth] = fd;
		if (!is_allowed(walk->guard, fd) || fstat(fd, &status) < 0)
			return false;
		if (S_ISLNK(status.st_mode) && (*next || follow_last_link)) {
			if (!walk_follow(walk, next))
				return false;
			next = walk->rest;
			links++;
		}
	}
	return true;
}

/* What RESOLVE_IN_ROOT does, one name at a time. */
static int open_by_walking(int root, const char *path, bool follow_last_link,
			   const struct path_guard *guard)
{
	struct walk walk = { .fds = { root }, .guard = guard };
	int fd = -1;

	if ((size_t)snprintf(walk.rest, sizeof(walk.rest), "%s", path) >= sizeof(walk.rest))
		errno = ENAMETOOLONG;
	else if (is_allowed(guard, root) && walk_path(&walk, follow_last_link))
		fd = fcntl(walk.fds[walk.depth], F_DUPFD_CLOEXEC, 0);
	walk_rise(&walk, 0);
	return fd;
}

int target_path_open_guarded(int root, const char *path, bool follow_last_link,
			     const struct path_guard *guard)
{
	/* RESOLVE_CACHED fails rather than ask any file system, so only the result needs the guard.
	 */
	struct open_how how = {
		.flags = O_PATH | O_CLOEXEC | (follow_last_link ? 0 : O_NOFOLLOW),
		.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | (guard ? RESOLVE_CACHED : 0),
	};
	int fd = syscall(SYS_openat2, root, path, &how, sizeof(how));

	/*
	 * Linux has openat2() from 5.6 and RESOLVE_CACHED from 5.12, and sandboxes may refuse it.
	 * EAGAIN means that a name was not cached, or that a rename or a mount raced with a "..".
	 */
	if (fd < 0 && (errno == ENOSYS || errno == EINVAL || errno == EPERM || errno == EAGAIN))
		return open_by_walking(root, path, follow_last_link, guard);
	if (fd >= 0 && !is_allowed(guard, fd))
		close_pointer(&fd);
	return fd;
}

int target_path_open(int root, const char *path, bool follow_last_link)
{
	return target_path_open_guarded(root, path, follow_last_link, NULL);
}

/* Files such as /proc/kmsg look regular, but reading them has effects. */
static bool is_kernel_interface(int fd)
{
	struct statfs system;

	return fstatfs(fd, &system) == 0 &&
	       (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC ||
		system.f_type == DEBUGFS_MAGIC || system.f_type == TRACEFS_MAGIC);
}

int target_file_reopen(int path_fd)
{
	struct stat status;
	char path[32];

	if (fstat(path_fd, &status) < 0)
		return -1;
	if (!S_ISREG(status.st_mode) || is_kernel_interface(path_fd)) {
		errno = S_ISLNK(status.st_mode) ? ELOOP : EINVAL;
		return -1;
	}
	snprintf(path, sizeof(path), "/proc/self/fd/%d", path_fd);
	/* Without O_NONBLOCK, the holder of a lease could make us wait. */
	return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

const char *target_file_refusal(const struct stat *status, const struct target_file_rules *rules,
				int *code)
{
	*code = S_ISLNK(status->st_mode) ? ELOOP : S_ISREG(status->st_mode) ? EPERM : EINVAL;
	if (*code != EPERM)
		return *code == ELOOP ? "it is a symbolic link" : "it is not a regular file";
	if (rules && rules->check_owner && status->st_uid != rules->owner && status->st_uid != 0)
		return "it belongs to another user";
	return NULL;
}

struct error *target_file_open(int root, const char *path, const struct target_file_rules *rules,
			       int *fd)
{
	cleanup_close int path_fd = target_path_open(root, path, !rules || !rules->refuse_link);
	struct stat status;
	int code;

	*fd = -1;
	if (path_fd < 0 || fstat(path_fd, &status) < 0)
		return error_from_errno(errno, "cannot open %s", path);
	const char *reason = target_file_refusal(&status, rules, &code);

	if (reason) {
		struct error *error = error_create("refusing %s: %s", path, reason);

		if (!error->code)
			error->code = code;
		return error;
	}
	*fd = target_file_reopen(path_fd);
	return *fd < 0 ? error_from_errno(errno, "cannot open %s", path) : NULL;
}
