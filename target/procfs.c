#include "target/procfs.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "common/clock.h"
#include "common/text.h"

#define INITIAL_PID_NAMESPACE 0xeffffffc /* the kernel's PROC_PID_INIT_INO */
#define MAX_FILE_SIZE (2 << 20)
#define PF_FORKNOEXEC 0x40
#define PF_EXITING 0x4

bool procfs_is_ours(void)
{
	char target[16] = {};

	return readlink("/proc/self", target, sizeof(target) - 1) > 0 &&
	       strtol(target, NULL, 10) == getpid();
}

bool procfs_read_pid_namespace(uint64_t *inode)
{
	struct stat status;

	if (stat("/proc/self/ns/pid", &status) != 0)
		return false;
	*inode = status.st_ino == INITIAL_PID_NAMESPACE ? 0 : status.st_ino;
	return true;
}

static struct error *list_ids(const char *path, int_vector *ids)
{
	DIR *folder = opendir(path);
	bool has_room = true;

	if (!folder)
		return errno == EMFILE || errno == ENFILE
			       ? error_from_errno(errno, "cannot list %s", path)
			       : NULL;
	for (const struct dirent *entry; has_room && (entry = readdir(folder));) {
		int id = (int)strtol(entry->d_name, NULL, 10);

		has_room = id <= 0 || vector_push(ids, id);
	}
	closedir(folder);
	return has_room ? NULL : error_no_memory();
}

struct error *procfs_list_processes(int_vector *pids)
{
	return list_ids("/proc", pids);
}

struct error *procfs_list_threads(int pid, int_vector *tids)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	return list_ids(path, tids);
}

bool procfs_read(int pid, const char *name, struct buffer *contents)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	struct error *error = file_read(path, MAX_FILE_SIZE, contents);

	if (!error)
		return true;
	int code = error->code;

	error_destroy(error);
	errno = code;
	return false;
}

bool procfs_read_stat(int tid, struct procfs_stat *out)
{
	CLEANUP(buffer_deinit) struct buffer text = {};
	/* The name, which is field 2, may hold spaces, newlines and brackets. */
	char *rest = procfs_read(tid, "stat", &text) ? strrchr((char *)text.data, ')') : NULL;
	uint64_t flags = 0;
	char *field;

	*out = (struct procfs_stat){};
	for (int number = 2; number <= 28 && (field = strsep(&rest, " ")); number++) {
		uint64_t value = strtoull(field, NULL, 10);

		if (number == 3)
			out->state = field[0];
		else if (number == 4)
			out->parent_pid = (int)value;
		else if (number == 9)
			flags = value;
		else if (number == 20)
			out->thread_count = value;
		else if (number == 22)
			out->start_ticks = value;
		else if (number == 28)
			out->stack_start = value;
	}
	out->is_exiting = flags & PF_EXITING;
	out->is_fork = flags & PF_FORKNOEXEC;
	return out->state;
}

/* The last number on a line of /proc/PID/status: the innermost pid, or the file system's id. */
static uint64_t last_number(const struct buffer *status, const char *label, int base)
{
	const char *line = strstr((const char *)status->data, label);
	const char *tab = line ? memrchr(line, '\t', strchrnul(line + 1, '\n') - line) : NULL;

	return tab ? strtoull(tab, NULL, base) : 0;
}

bool procfs_read_status(int tid, struct procfs_status *out)
{
	CLEANUP(buffer_deinit) struct buffer text = {};

	if (!procfs_read(tid, "status", &text))
		return false;
	out->pid = (int)last_number(&text, "\nTgid:", 10);
	out->inner_pid = (int)last_number(&text, "\nNStgid:", 10) ?: out->pid;
	out->owner.uid = last_number(&text, "\nUid:", 10);
	out->owner.gid = last_number(&text, "\nGid:", 10);
	out->caught_signals = last_number(&text, "\nSigCgt:", 16);
	return out->pid;
}

int procfs_process_of(int tid)
{
	struct procfs_status status;

	return procfs_read_status(tid, &status) ? status.pid : 0;
}

bool procfs_thread_is_alive(int tid)
{
	struct procfs_stat stat;

	return procfs_read_stat(tid, &stat) && !stat.is_exiting;
}

int procfs_live_thread(int pid)
{
	CLEANUP(vector_deinit) int_vector tids = {};

	if (procfs_thread_is_alive(pid))
		return pid;
	error_destroy(procfs_list_threads(pid, &tids));
	vector_for_each(tid, &tids) {
		if (procfs_thread_is_alive(*tid))
			return *tid;
	}
	return 0;
}

bool procfs_fd_link_starts_with(int tid, uint32_t fd, const char *prefix)
{
	char path[64];
	char link[32] = "";

	snprintf(path, sizeof(path), "/proc/%d/fd/%u", tid, fd);
	return readlink(path, link, sizeof(link) - 1) > 0 && text_starts_with(link, prefix);
}

int64_t procfs_clock_offset(int pid)
{
	char line[80];
	char *end;

	if (!file_read_line(line, sizeof(line), "/proc/%d/timens_offsets", pid) ||
	    !text_starts_with(line, "monotonic"))
		return 0;

	uint64_t seconds = strtoll(line + strlen("monotonic"), &end, 10);

	return seconds * SECOND + strtoll(end, NULL, 10);
}

struct procfs_maps procfs_maps_open(int tid, bool only_code)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/maps", tid);
	return (struct procfs_maps){ .file = fopen(path, "re"), .only_code = only_code };
}

bool procfs_maps_next(struct procfs_maps *maps, struct procfs_mapping *out)
{
	while (maps->file && getline(&maps->line, &maps->capacity, maps->file) > 0) {
		const char *space = strchr(maps->line, ' ');
		unsigned int major;
		unsigned int minor;
		int path_offset = 0;

		/* Most lines are data, and scanning them is most of the cost. */
		if (!space || strnlen(space, 4) < 4 || (maps->only_code && space[3] != 'x'))
			continue;
		maps->line[strcspn(maps->line, "\n")] = '\0';
		if (sscanf(maps->line,
			   "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %x:%x %" SCNu64 " %n",
			   &out->start, &out->end, &out->offset, &major, &minor, &out->inode,
			   &path_offset) != 6)
			continue;
		out->is_private = space[4] == 'p';
		out->device = makedev(major, minor);
		out->is_code = space[3] == 'x';
		out->path = maps->line + path_offset;
		return true;
	}
	return false;
}

void procfs_maps_close(struct procfs_maps *maps)
{
	fclose_pointer(&maps->file);
	free(maps->line);
}

enum mapping_kind mapping_kind_of(const char *path)
{
	static const char *const prefixes[] = {
		"//anon", "[anon",     "[heap]",         "[stack",      "/memfd:",
		"/SYSV",  "/dev/zero", "/anon_hugepage", "/dev/ashmem", "[jit]",
	};

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		if (text_starts_with(path, prefixes[i]))
			return MAPPING_ANONYMOUS;
	}
	if (text_starts_with(path, "/dev/shm/"))
		return MAPPING_SHARED_MEMORY;
	return path[0] ? MAPPING_FILE : MAPPING_ANONYMOUS;
}

const char *procfs_find_variable(const struct buffer *environment, const char *name)
{
	const char *end = (const char *)environment->data + environment->size;

	for (const char *at = (const char *)environment->data; at < end; at += strlen(at) + 1) {
		if (text_starts_with(at, name) && at[strlen(name)] == '=')
			return at + strlen(name) + 1;
	}
	return NULL;
}
