#include "events/trace/tracefs.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/mount.h>
#include <sys/syscall.h>

#include "common/file.h"

#define LARGEST_FORMAT (256 << 10)

static int open_events(int parent, const char *path)
{
	return openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static int open_private_mount(void)
{
	cleanup_close int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);

	if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) != 0)
		return -1;
	cleanup_close int root = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);

	return open_events(root, "events");
}

struct error *tracefs_open(int *fd)
{
	*fd = open_events(AT_FDCWD, "/sys/kernel/tracing/events");
	if (*fd < 0)
		*fd = open_private_mount();
	if (*fd >= 0)
		return NULL;
	return errno == ENODEV || errno == ENOENT
		       ? error_create("this kernel has no tracepoints (CONFIG_EVENT_TRACING)")
		       : error_create("tracepoints need root, or a readable /sys/kernel/tracing");
}

struct error *tracefs_visit(int fd, const char *systems, const char *names,
			    struct error *(*visit)(const char *tracepoint, void *context),
			    void *context)
{
	CLEANUP(globfree) glob_t found = {};
	char pattern[PATH_MAX];
	int prefix = snprintf(pattern, sizeof(pattern), "/proc/self/fd/%d/", fd);

	/* ftrace's own records have no such file, and cannot be sampled. */
	snprintf(pattern + prefix, sizeof(pattern) - prefix, "%s/%s/enable", systems, names);
	TRY_ALLOC(glob(pattern, 0, NULL, &found) != GLOB_NOSPACE);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		char *name = found.gl_pathv[i] + prefix;

		*strrchr(name, '/') = '\0';
		*strchr(name, '/') = ':';
		TRY(visit(name, context));
	}
	return NULL;
}

struct error *tracefs_read_format(int fd, const char *tracepoint, struct buffer *format)
{
	int length = strcspn(tracepoint, ":");
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "/proc/self/fd/%d/%.*s/%s/format", fd, length, tracepoint,
		 tracepoint + length + 1);
	return file_read(path, LARGEST_FORMAT, format);
}
