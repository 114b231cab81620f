#include "runtimes/leftovers.h"

#include <fcntl.h>

#include "common/text.h"
#include "target/open.h"

#define MAX_LEFTOVERS 4096
#define KEPT_SPACE (32 << 20)

struct leftover {
	struct target *target;
	char *path;
	bool (*is_ours)(const char *head);
	uint64_t oldest_wall_time;
};

struct error *leftovers_add(struct leftovers *leftovers, struct target *target, const char *path,
			    bool (*is_ours)(const char *head), uint64_t oldest_wall_time)
{
	vector_for_each(file, &leftovers->files) {
		if (target_root(file->target) == target_root(target) &&
		    strcmp(file->path, path) == 0) {
			file->is_ours = is_ours;
			return NULL;
		}
	}
	if (leftovers->files.count == MAX_LEFTOVERS)
		return NULL;

	cleanup_free char *copy = strdup(path);

	TRY_ALLOC(copy &&
		  vector_push(&leftovers->files, (struct leftover){ target_hold(target), take(copy),
								    is_ours, oldest_wall_time }));
	return NULL;
}

static bool content_is_ours(const struct leftover *file)
{
	struct target_file opened;
	char head[4096] = {};

	target_error_destroy(target_open(file->target, file->path, NULL, &opened));
	cleanup_close int fd = opened.fd;

	/* An empty head is a runtime that was cut short, or space that we freed. */
	return pread(fd, head, sizeof(head) - 1, 0) >= 0 && (!head[0] || file->is_ours(head));
}

static void remove_file(const struct leftover *file, struct target *target,
			const struct file_owner *user)
{
	const char *name = text_base_name(file->path);
	cleanup_free char *parent = strndup(file->path, name - file->path);
	cleanup_close int folder = -1;
	struct statx status;

	if (parent)
		target_error_destroy(target_open_path(file->target, parent, true, &folder));
	if (folder < 0 || statx(folder, name, AT_SYMLINK_NOFOLLOW | AT_STATX_DONT_SYNC,
				STATX_BASIC_STATS | STATX_BTIME, &status) < 0)
		return;
	if (status.stx_uid != target->owner.uid)
		target_update_owner(target);

	struct statx_timestamp made =
		status.stx_mask & STATX_BTIME ? status.stx_btime : status.stx_mtime;
	bool is_its_own =
		status.stx_uid == target->owner.uid || (user && status.stx_uid == user->uid);

	if (is_its_own && S_ISREG(status.stx_mode) &&
	    made.tv_sec * SECOND + made.tv_nsec >= file->oldest_wall_time &&
	    (!file->is_ours || content_is_ours(file)))
		unlinkat(folder, name, 0);
}

void leftovers_remove(struct leftovers *leftovers, struct target *target,
		      const struct file_owner *user)
{
	vector_for_each(file, &leftovers->files) {
		remove_file(file, target, user);
		target_release(file->target);
		free(file->path);
	}
	vector_deinit(&leftovers->files);
}

void free_read_space(int fd, uid_t user, uint64_t position, uint64_t *freed)
{
	char path[32];
	struct stat status;

	if (position < *freed + 2 * KEPT_SPACE)
		return;
	*freed = position - KEPT_SPACE;
	/* A hard link or a bind mount could lead us to a file that the user cannot write. */
	if (fstat(fd, &status) < 0 || status.st_nlink > 1 || (user && status.st_uid != user))
		return;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);

	cleanup_close int writable = open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);

	if (writable >= 0)
		fallocate(writable, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, *freed);
}
