#include "sampler/procfs.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "common/file.h"

#define PF_EXITING 0x4

bool procfs_is_ours(void)
{
	char target[16] = {};

	return readlink("/proc/self", target, sizeof(target) - 1) > 0 &&
	       strtol(target, NULL, 10) == getpid();
}

static struct error *list_ids(const char *path, int_vector *ids)
{
	DIR *folder = opendir(path);
	bool has_room = true;

	if (!folder)
		return NULL;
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

/* A name may hold newlines and brackets, so these files are read whole. */
static const char *read_task_file(int tid, const char *name, struct buffer *contents)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/%d/%s", tid, name);
	OWNED(error) error = file_read(path, 1 << 20, contents);

	return error ? "" : (const char *)contents->data;
}

int procfs_process_of(int tid)
{
	CLEANUP(buffer_deinit) struct buffer status = {};
	const char *field = strstr(read_task_file(tid, "status", &status), "\nTgid:");

	return field ? (int)strtol(field + strlen("\nTgid:"), NULL, 10) : 0;
}

bool procfs_thread_is_alive(int tid)
{
	CLEANUP(buffer_deinit) struct buffer stat = {};
	const char *fields = strrchr(read_task_file(tid, "stat", &stat), ')');
	unsigned int flags;

	return fields && sscanf(fields, ") %*c %*d %*d %*d %*d %*d %u", &flags) == 1 &&
	       !(flags & PF_EXITING);
}

static bool parse_mapping(char *line, struct mapping_info *mapping)
{
	char permissions[5];
	uint64_t end;
	int path_offset = 0;
	const char *space = strchr(line, ' ');

	/* Most lines are data, and scanning them is most of the cost. */
	if (!space || strnlen(space, 4) < 4 || space[3] != 'x')
		return false;
	*mapping = (struct mapping_info){};
	line[strcspn(line, "\n")] = '\0';
	if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n",
		   &mapping->start, &end, permissions, &mapping->offset, &mapping->device_major,
		   &mapping->device_minor, &mapping->inode, &path_offset) != 7)
		return false;
	mapping->size = end - mapping->start;
	mapping->path = line[path_offset] ? line + path_offset : "//anon";
	return true;
}

static struct error *send_mappings(FILE *maps, struct event event, struct sink *sink)
{
	cleanup_free char *line = NULL;
	size_t capacity = 0;

	event.kind = EVENT_MAPPING;
	while (getline(&line, &capacity, maps) > 0) {
		if (parse_mapping(line, &event.mapping))
			TRY(sink_consume(sink, &event));
	}
	return NULL;
}

static struct error *send_name(struct event event, int tid, struct sink *sink)
{
	char name[64];

	if (!file_read_line(name, sizeof(name), "/proc/%d/task/%d/comm", event.pid, tid))
		return NULL;
	event.kind = EVENT_NAME;
	event.tid = tid;
	event.name.text = name;
	event.name.is_exec = tid == event.pid;
	return sink_consume(sink, &event);
}

struct error *procfs_describe(int pid, uint64_t time, struct sink *sink, enum procfs_result *result)
{
	struct event event = { .pid = pid, .tid = pid, .cpu = UNKNOWN_CPU, .time = time };
	CLEANUP(vector_deinit) int_vector tids = {};
	int witness = 0;
	char path[64];

	/* The leader may have exited before the other threads, and then it shows no mappings. */
	TRY(procfs_list_threads(pid, &tids));
	for (size_t i = 0; i < tids.count && !witness; i++)
		witness = procfs_thread_is_alive(tids.items[i]) ? tids.items[i] : 0;
	*result = PROCFS_GONE;
	if (!witness)
		return NULL;

	snprintf(path, sizeof(path), "/proc/%d/task/%d/maps", pid, witness);
	cleanup_file FILE *maps = fopen(path, "re");

	if (!maps && errno != EACCES && errno != EPERM)
		return NULL;
	*result = maps ? PROCFS_DESCRIBED : PROCFS_DENIED;
	/* The leader comes first in the list. */
	vector_for_each(tid, &tids)
		TRY(send_name(event, *tid, sink));
	if (witness != pid) {
		event.kind = EVENT_EXIT;
		TRY(sink_consume(sink, &event));
	}
	return maps ? send_mappings(maps, event, sink) : NULL;
}
