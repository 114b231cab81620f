/* Where jitdumps and perf maps are found. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>

#include "common/text.h"
#include "runtimes/code_files/code_files.h"
#include "target/file.h"

#define DELETED " (deleted)"
#define MAX_SCANNED_DESCRIPTORS 4096

/* The pid in a path that ends in jit-PID.dump, or 0. Some runtimes add a suffix to the pid. */
static int marker_pid(const char *path)
{
	const char *name = text_base_name(path);
	char *end;

	if (!text_starts_with(name, "jit-"))
		return 0;

	long pid = strtol(name + strlen("jit-"), &end, 10);

	return pid > 0 && pid <= INT_MAX &&
			       (text_ends_with(end, ".dump") ||
				text_ends_with(end, ".dump" DELETED))
		       ? pid
		       : 0;
}

bool mapping_is_jitdump_marker(const struct mapping_info *mapping)
{
	return marker_pid(mapping->path);
}

static struct error *adopt(struct jit_process *process, struct code_file *file, int fd,
			   const char *path)
{
	struct code_files *files = process->files;
	char *copy = strdup(path);

	if (file == &files->dump_file)
		files->repeat_time =
			file->path && strcmp(file->path, path) == 0 ? files->newest_time : 0;
	code_files_restart(files, file, fd);
	TRY_ALLOC(copy);
	free(file->path);
	file->path = copy;
	process->target.jitdump_path = files->dump_file.path;
	process->target.has_perf_map = files->map_file.path;
	return NULL;
}

static uint64_t changed_wall_time(int fd)
{
	struct stat status = {};

	fstat(fd, &status);
	return status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec;
}

/* Consumes the result of an attempt to open `path`. */
static struct error *consider(struct jit_process *process, struct code_file *file, const char *path,
			      struct error *failure, int fd)
{
	OWNED(error) error = failure;

	if (error && (error->code == ENOENT || error->code == ENOTDIR))
		return NULL;
	if (error)
		return runtime_notice(&process->target,
				      "%s, so the code that it lists has no names", error->message);

	uint64_t wall_time = changed_wall_time(fd);
	bool is_stale = wall_time < jit_process_oldest_wall_time(process);

	if (is_stale && !process->runtimes->options.is_live) {
		close(fd);
		return runtime_notice(&process->target,
				      "ignoring %s, which is older than the process", path);
	}
	/* A stale file is watched all the same: a runtime may empty it, or append to it. */
	TRY(adopt(process, file, fd, path));
	file->stale_wall_time = is_stale ? wall_time : 0;
	return NULL;
}

static struct error *try_in_target(struct jit_process *process, struct code_file *file,
				   const char *folder, const char *name)
{
	char path[PATH_MAX];
	int fd;

	if (file->fd >= 0 || !folder ||
	    (size_t)snprintf(path, sizeof(path), "%s/%s", folder, name) >= sizeof(path))
		return NULL;

	struct error *error = runtime_open_file(&process->target, path, &fd);

	return consider(process, file, path, error, fd);
}

/* In a folder that anyone can write to, the file must be ours, as perf requires too. */
static struct error *try_here(struct jit_process *process, struct code_file *file,
			      const char *prefix, const char *folder, const char *name)
{
	char path[PATH_MAX];
	char real_folder[PATH_MAX];
	struct stat status;
	int fd;

	if (file->fd >= 0 || !prefix || !folder || !process->root)
		return NULL;
	snprintf(path, sizeof(path), "%s%s", prefix, folder);
	if (!realpath(path, real_folder) || stat(real_folder, &status) < 0 ||
	    (size_t)snprintf(path, sizeof(path), "%s/%s", real_folder, name) >= sizeof(path))
		return NULL;

	bool is_shared = status.st_mode & S_IWOTH;
	struct target_file_rules rules = { is_shared, is_shared, geteuid() };
	struct error *error = target_file_open(process->root->fd, path, &rules, &fd);

	return consider(process, file, path, error, fd);
}

static struct error *search_here(struct jit_process *process, struct code_file *file,
				 const char *folder, const char *name)
{
	const struct runtimes_options *options = &process->runtimes->options;

	TRY(try_here(process, file, "", options->recording_folder, name));
	TRY(try_here(process, file, options->symfs, folder, name));
	return try_here(process, file, "", folder, name);
}

/* Follows one of /proc's links to an open file, if its name starts with `name`. */
static int open_proc_link(int folder, const char *link, const char *name)
{
	char path[PATH_MAX] = {};

	if (readlinkat(folder, link, path, sizeof(path) - 1) <= 0 ||
	    !text_starts_with(text_base_name(path), name))
		return -1;

	cleanup_close int path_fd = openat(folder, link, O_PATH | O_CLOEXEC);

	return path_fd < 0 ? -1 : target_file_reopen(path_fd);
}

static int open_mapped(int pid, const struct mapping_info *mapping, const char *name)
{
	char link[80];

	snprintf(link, sizeof(link), "/proc/%d/map_files/%llx-%llx", pid,
		 (unsigned long long)mapping->start,
		 (unsigned long long)mapping->start + mapping->size);
	return open_proc_link(AT_FDCWD, link, name);
}

int open_held_file(int pid, const char *name)
{
	char path[32];
	int fd = -1;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);

	DIR *folder = opendir(path);
	struct dirent *entry;

	if (!folder)
		return -1;
	for (int i = 0; fd < 0 && i < MAX_SCANNED_DESCRIPTORS && (entry = readdir(folder)); i++)
		fd = open_proc_link(dirfd(folder), entry->d_name, name);
	closedir(folder);
	return fd;
}

static bool is_same_file(int a, int b)
{
	struct stat first;
	struct stat second;

	return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

static int open_marked(struct jit_process *process, const struct mapping_info *mapping,
		       const char *path, struct error **failure)
{
	struct runtime_process *target = &process->target;
	bool is_alive = runtime_is_alive(target);
	int fd = is_alive ? open_mapped(target->pid, mapping, text_base_name(path)) : -1;

	if (fd < 0)
		*failure = runtime_open_file(target, path, &fd);
	if (fd < 0 && is_alive)
		fd = open_held_file(target->pid, text_base_name(path));
	return fd;
}

struct error *code_files_take_marker(struct jit_process *process, const struct event *mapping)
{
	struct runtime_process *target = &process->target;
	const struct runtimes *runtimes = process->runtimes;
	cleanup_free char *path = strdup(mapping->mapping.path);

	TRY_ALLOC(path);
	TRY(code_files_create(process));

	struct code_files *files = process->files;
	struct code_file *file = &files->dump_file;

	if (text_ends_with(path, DELETED))
		path[strlen(path) - strlen(DELETED)] = '\0';
	if (!runtimes->options.is_live) {
		char *name = (char *)text_base_name(path);

		if (files->has_marker || name == path)
			return NULL;
		files->has_marker = true;
		files->marker_time = target->start_time ? mapping->time : 0;
		name[-1] = '\0';
		code_files_restart(files, file, -1);
		/* An earlier sample may have led to the file before its clock could be known. */
		files->newest_time = 0;
		files->search_time = 0; /* a map may lie beside it */
		TRY(search_here(process, file, name == path + 1 ? "/" : path, name));
		if (file->fd >= 0)
			return NULL;
		return runtime_notice(target, "cannot find %s/%s; copy it beside the recording",
				      path, name);
	}
	if (!target->is_identified)
		target->inner_pid = marker_pid(path);

	const char *inner =
		process->root && !target->start_time ? jit_process_inner_path(process, path) : path;
	OWNED(error) error = NULL;
	cleanup_close int fd = open_marked(process, &mapping->mapping, inner, &error);

	if (fd < 0)
		return runtime_notice(target, "its jitdump is out of reach: %s", error->message);
	files->has_marker = true;
	if (file->fd >= 0 && is_same_file(file->fd, fd))
		return NULL;
	return adopt(process, file, take_fd(&fd), inner);
}

/* A writer may put a new file in place by renaming it. The old one is read to its end first. */
static struct error *follow_replacement(struct jit_process *process, struct code_file *file,
					const struct file_tail *tail)
{
	struct stat status;
	cleanup_close int fd = -1;

	if (file->fd < 0 || fstat(file->fd, &status) < 0 || status.st_nlink || file->has_next ||
	    (uint64_t)status.st_size != tail->size)
		return NULL;

	OWNED(error) error = runtime_open_file(&process->target, file->path, &fd);

	/* After an exit, the name may already be that of the pid's next owner. */
	if (error || (!file->stale_wall_time && !runtime_is_alive(&process->target)))
		return NULL;
	return adopt(process, file, take_fd(&fd), file->path);
}

/* Every round at first, and then less often: most processes never have either file. */
static bool search_is_due(struct jit_process *process)
{
	const struct runtime_process *target = &process->target;
	struct code_files *files = process->files;

	if (!process->runtimes->options.is_live) {
		bool is_first = !files->search_time;

		files->search_time = 1;
		return is_first;
	}
	if (!target->is_stopping && !target->is_busy && target->time < files->search_time)
		return false;
	files->search_time =
		target->time + min_u64((target->time - process->first_sample_time) / 16, SECOND);
	return true;
}

/* CoreCLR can be told to put both files elsewhere. */
static struct error *search_beside_dump(struct jit_process *process, const char *map_name)
{
	struct code_files *files = process->files;
	const char *dump = files->dump_file.path;

	if (files->map_file.fd >= 0 || !files->has_marker || !dump)
		return NULL;
	const char *slash = strrchr(dump, '/');
	cleanup_free char *folder = slash ? strndup(dump, slash - dump) : NULL;

	return process->runtimes->options.is_live
		       ? try_in_target(process, &files->map_file, folder, map_name)
		       : try_here(process, &files->map_file, "", folder, map_name);
}

struct error *code_files_search(struct jit_process *process)
{
	struct runtime_process *target = &process->target;
	struct code_files *files = process->files;
	struct code_file *dump = &files->dump_file;
	struct code_file *map = &files->map_file;
	uint64_t now = clock_now();
	char dump_name[32];
	char map_name[32];

	if (process->runtimes->options.is_live) {
		if (!files->has_marker)
			TRY(follow_replacement(process, dump, &files->dump.tail));
		TRY(follow_replacement(process, map, &files->map.tail));
	}
	if (!search_is_due(process))
		return NULL;
	snprintf(dump_name, sizeof(dump_name), "jit-%d.dump", target->inner_pid);
	snprintf(map_name, sizeof(map_name), "perf-%d.map", target->inner_pid);
	if (!process->runtimes->options.is_live) {
		if (!files->has_marker)
			TRY(search_here(process, dump, "/tmp", dump_name));
		TRY(search_here(process, map, "/tmp", map_name));
		return search_beside_dump(process, map_name);
	}
	if (target->is_launched)
		TRY(try_in_target(process, dump, process->runtimes->launch.folder, dump_name));
	TRY(try_in_target(process, dump, "/tmp", dump_name));
	TRY(try_in_target(process, dump, target->working_folder, dump_name));
	TRY(try_in_target(process, map, "/tmp", map_name));
	TRY(search_beside_dump(process, map_name));
	if (dump->fd < 0)
		dump->checked_time = now;
	if (map->fd < 0)
		map->checked_time = now;
	return NULL;
}
