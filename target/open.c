#include "target/open.h"

#include <errno.h>
#include <fcntl.h>

static struct target_error *finish(struct target *target, int path_fd, const char *path,
				   const struct target_file_rules *rules, struct target_file *out)
{
	(void)target;
	out->fd = -1;
	if (path_fd < 0 || fstat(path_fd, &out->status) < 0)
		return target_error_from_errno(errno, "cannot open %s", path);
	if (rules && rules->check_owner && out->status.st_uid != rules->owner && out->status.st_uid)
		return target_error_create(EPERM, "refusing %s: it belongs to another user", path);
	out->fd = target_file_reopen(path_fd);
	return out->fd < 0 ? target_error_from_errno(errno, "cannot open %s", path) : NULL;
}

struct target_error *target_open_path(struct target *target, const char *path,
				      bool follow_last_link, int *fd)
{
	const struct root *root = target_root(target);

	*fd = root ? target_path_open(root->fd, path, follow_last_link) : -1;
	return *fd < 0 ? target_error_from_errno(root ? errno : ENOENT, "cannot open %s", path)
		       : NULL;
}

struct target_error *target_open(struct target *target, const char *path,
				 const struct target_file_rules *rules, struct target_file *out)
{
	cleanup_close int path_fd = -1;

	out->fd = -1;
	TRY_TARGET(target_open_path(target, path, !rules || !rules->refuse_link, &path_fd));
	return finish(target, path_fd, path, rules, out);
}

struct target_error *target_open_link(struct target *target, const char *link,
				      const struct target_file_rules *rules,
				      struct target_file *out)
{
	char path[96];

	snprintf(path, sizeof(path), "/proc/%d/%s", target->pid, link);
	cleanup_close int path_fd = open(path, O_PATH | O_CLOEXEC);

	return finish(target, path_fd, path, rules, out);
}
