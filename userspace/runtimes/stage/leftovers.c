/* Opens a target's files, and caps and removes those that we caused. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>

#include "common/text.h"
#include "runtimes/stage/jit_process.h"
#include "target/file.h"

#define KEPT_SPACE (32 << 20)

bool jit_process_path_is_in_folder(const struct jit_process *process, const char *path)
{
	const char *folder = process->runtimes->launch.folder;

	return folder && text_starts_with(path, folder) &&
	       text_base_name(path) == path + strlen(folder) + 1;
}

static struct error *open_as(const struct root *root, const char *path, uid_t owner, int *fd)
{
	struct target_file_rules rules = { .refuse_link = true,
					   .check_owner = true,
					   .owner = owner };

	*fd = -1;
	if (!root)
		return error_from_errno(EMFILE, "cannot open %s", path);
	return target_file_open(root->fd, path, &rules, fd);
}

struct error *runtime_open_file(struct runtime_process *target, const char *path, int *fd)
{
	struct jit_process *process = jit_process_of(target);
	const struct file_owner *user = process->runtimes->launch.user;

	/* Only the launched command and its descendants know the way into our folder. */
	if (process->root && jit_process_path_is_in_folder(process, path))
		return target_file_open(process->root->fd, path,
					&(struct target_file_rules){ .refuse_link = true }, fd);

	struct error *error = open_as(process->root, path, target->owner.uid, fd);

	if (!error || error->code != EPERM)
		return error;
	error_destroy(error);
	if (!target->is_identified && target->is_launched && user)
		target->owner = *user;
	jit_process_update_owner(process);
	return open_as(process->root, path, target->owner.uid, fd);
}

struct error *runtime_open_folder(struct runtime_process *target, const char *path, int *fd)
{
	const struct root *root = jit_process_of(target)->root;

	*fd = root ? target_path_open(root->fd, path, true) : -1;
	return *fd < 0 ? error_from_errno(root ? errno : EMFILE, "cannot open %s", path) : NULL;
}

void runtime_perf_map_path(const struct runtime_process *target, char path[static 32])
{
	snprintf(path, 32, "/tmp/perf-%d.map", target->inner_pid);
}

uint64_t jit_process_oldest_wall_time(const struct jit_process *process)
{
	const struct runtimes *runtimes = process->runtimes;
	const struct stream_info *info = runtimes->info;
	uint64_t birth = process->birth_time;

	if (birth && runtimes->options.is_live) {
		uint64_t wall_time = clock_read(CLOCK_REALTIME);
		uint64_t age = clock_now() - birth;

		/* The wall clock may have been stepped since, and the more so the longer ago. */
		return wall_time - min_u64(wall_time, age + age / 1000 + FILE_CLOCK_LAG);
	}
	/* A copied file may have lost the fraction of its time. */
	if (birth && info && info->anchor_wall_time)
		return info->anchor_wall_time + birth - info->anchor_time - 2 * SECOND;
	return 0;
}

struct error *runtime_remove_later_if(struct runtime_process *target, const char *path,
				      bool (*is_ours)(const char *head))
{
	struct jit_process *process = jit_process_of(target);

	if (!process->root)
		return NULL;
	vector_for_each(file, &process->doomed) {
		if (file->root == process->root && strcmp(file->path, path) == 0) {
			file->is_ours = is_ours;
			return NULL;
		}
	}
	cleanup_free char *copy = strdup(path);

	TRY_ALLOC(copy &&
		  vector_push(&process->doomed,
			      (struct doomed_file){ process->root, take(copy), is_ours,
						    jit_process_oldest_wall_time(process) }));
	process->root->references++;
	return NULL;
}

struct error *runtime_remove_later(struct runtime_process *target, const char *path)
{
	return runtime_remove_later_if(target, path, NULL);
}

static bool content_is_ours(int path_fd, const struct doomed_file *file)
{
	cleanup_close int fd = file->is_ours ? target_file_reopen(path_fd) : -1;
	char head[4096] = {};

	if (!file->is_ours)
		return true;
	/* An empty head is a runtime that was cut short, or space that we freed. */
	return fd >= 0 && read(fd, head, sizeof(head) - 1) >= 0 &&
	       (!head[0] || file->is_ours(head));
}

static void remove_file(struct jit_process *process, const struct doomed_file *file)
{
	const struct file_owner *user = process->runtimes->launch.user;
	const char *name = text_base_name(file->path);
	cleanup_free char *parent = strndup(file->path, name - file->path);
	cleanup_close int folder = parent ? target_path_open(file->root->fd, parent, true) : -1;
	cleanup_close int fd = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct statx status;

	if (fd < 0 || statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &status) < 0)
		return;
	if (status.stx_uid != process->target.owner.uid)
		jit_process_update_owner(process);

	struct statx_timestamp made =
		status.stx_mask & STATX_BTIME ? status.stx_btime : status.stx_mtime;
	bool is_its_own = status.stx_uid == process->target.owner.uid ||
			  (process->target.is_launched && user && status.stx_uid == user->uid);

	if (is_its_own && made.tv_sec * SECOND + made.tv_nsec >= file->oldest_wall_time &&
	    content_is_ours(fd, file))
		unlinkat(folder, name, 0);
}

static void remove_from_folder(const struct jit_process *process)
{
	const struct runtime_process *target = &process->target;
	const char *path = process->runtimes->launch.folder;
	/* An inner pid may stand for a process in each of several containers. */
	DIR *folder = path && process->has_jit && target->is_launched && target->has_exited &&
				      target->inner_pid == target->pid
			      ? opendir(path)
			      : NULL;
	char mark[16];

	if (!folder)
		return;
	snprintf(mark, sizeof(mark), "-%d.", target->inner_pid);
	for (struct dirent *entry; (entry = readdir(folder));) {
		if (strstr(entry->d_name, mark))
			unlinkat(dirfd(folder), entry->d_name, 0);
	}
	closedir(folder);
}

void jit_process_remove_leftovers(struct jit_process *process)
{
	vector_for_each(file, &process->doomed) {
		remove_file(process, file);
		held_root_release(process->runtimes, file->root);
		free(file->path);
	}
	vector_deinit(&process->doomed);
	remove_from_folder(process);
}

void free_read_space(int fd, uid_t user, uint64_t position, uint64_t *freed)
{
	char path[32];
	struct stat status;

	if (position < *freed + 2 * KEPT_SPACE)
		return;
	*freed = position - KEPT_SPACE;
	/* A second link makes it some other file too, and one of root's may have been mounted. */
	if (fstat(fd, &status) < 0 || status.st_nlink > 1 || (user && status.st_uid != user))
		return;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);

	cleanup_close int writable = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);

	if (writable >= 0)
		fallocate(writable, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, *freed);
}
