#include "sampler/cgroup.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <mntent.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "common/directory.h"
#include "common/text.h"

#define MAX_DEPTH 16

static bool find_mount(const char *type, const char *option, char mount[PATH_MAX])
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	char strings[2 * PATH_MAX];
	struct mntent entry;

	mount[0] = '\0';
	if (!mounts)
		return false;
	while (!mount[0] && getmntent_r(mounts, &entry, strings, sizeof(strings))) {
		if (strcmp(entry.mnt_type, type) == 0 && (!option || hasmntopt(&entry, option)))
			snprintf(mount, PATH_MAX, "%s", entry.mnt_dir);
	}
	endmntent(mounts);
	return mount[0];
}

void cgroup_find_unified_mount(char mount[PATH_MAX])
{
	find_mount("cgroup2", NULL, mount);
}

static int open_cgroup_folder(const char *path)
{
	cleanup_close int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct statfs file_system;

	if (fd < 0 || fstatfs(fd, &file_system) != 0 ||
	    (file_system.f_type != CGROUP2_SUPER_MAGIC && file_system.f_type != CGROUP_SUPER_MAGIC))
		return -1;
	return take_fd(&fd);
}

struct error *cgroup_open(const char *name, int *fd)
{
	char mount[PATH_MAX];
	char path[2 * PATH_MAX];

	*fd = name[0] == '/' ? open_cgroup_folder(name) : -1;
	if (*fd >= 0)
		return NULL;
	if (!find_mount("cgroup", "perf_event", mount) && !find_mount("cgroup2", NULL, mount))
		return error_create("cannot find cgroup %s: no cgroup file system is mounted",
				    name);
	snprintf(path, sizeof(path), "%s/%s", mount, name);
	*fd = open_cgroup_folder(path);
	if (*fd < 0)
		return error_create("there is no cgroup %s under %s; /proc/PID/cgroup shows a "
				    "process's",
				    name, mount);
	return NULL;
}

static bool list_members(int parent, const char *name, int depth, int_vector *pids)
{
	CLEANUP(directory_close) DIR *directory = directory_open(parent, name);

	if (!directory)
		return true;
	int fd = openat(dirfd(directory), "cgroup.procs", O_RDONLY | O_CLOEXEC);
	cleanup_file FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
	char line[16];

	if (!file)
		close_pointer(&fd);
	while (file && fgets(line, sizeof(line), file)) {
		/* It is 0 for a process outside our pid namespace. */
		int pid = (int)strtol(line, NULL, 10);

		if (pid > 0 && !vector_push(pids, pid))
			return false;
	}
	directory_for_each(child, directory) {
		if (depth < MAX_DEPTH && !list_members(dirfd(directory), child, depth + 1, pids))
			return false;
	}
	return true;
}

struct error *cgroup_list_processes(const char *name, int_vector *pids)
{
	cleanup_close int fd = -1;

	TRY(cgroup_open(name, &fd));
	TRY_ALLOC(list_members(fd, ".", 0, pids));
	return NULL;
}

bool cgroup_of(const char *unified_mount, int pid, uint64_t *id, char path[PATH_MAX])
{
	char line[2 * PATH_MAX];
	struct stat status;

	snprintf(line, sizeof(line), "/proc/%d/cgroup", pid);
	cleanup_file FILE *file = fopen(line, "re");

	while (file && fgets(line, PATH_MAX, file)) {
		if (!text_starts_with(line, "0::"))
			continue;
		snprintf(path, PATH_MAX, "%.*s", (int)strcspn(line + 3, "\n"), line + 3);
		/* A cgroup's id is its inode. */
		snprintf(line, sizeof(line), "%s%s", unified_mount, path);
		bool is_hidden = !unified_mount[0] || text_starts_with(path, "/..") ||
				 stat(line, &status) != 0;

		*id = is_hidden ? 0 : status.st_ino;
		return true;
	}
	return false;
}
