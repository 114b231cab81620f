#include "target/open.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>

#include "common/text.h"

struct lookup {
	struct root *root; /* whose mounts say what is local */
	struct copy_request request;
	char link[96];
};

static bool is_local(void *context, int path_fd)
{
	struct lookup *lookup = context;

	return root_has_local_file(lookup->root, path_fd, &lookup->request.device);
}

/* These two give an O_PATH descriptor, or -1 with errno: EREMOTE if the file is not local. */

static int find_in_root(struct lookup *lookup, struct root *root, const char *path)
{
	lookup->root = root;
	lookup->request.path = path;
	errno = ENOENT;
	if (!root)
		return -1;
	lookup->request.root_fd = root->fd;
	lookup->request.root_id = root->id;
	return target_path_open_guarded(root->fd, path, !lookup->request.rules.refuse_link,
					&(struct path_guard){ is_local, lookup });
}

static int find_by_link(struct lookup *lookup, struct target *target, const char *link)
{
	snprintf(lookup->link, sizeof(lookup->link), "/proc/%d/%s", target->pid, link);
	lookup->root = target_root(target) ?: roots_own(&target->targets->roots);
	lookup->request.root_fd = -1;
	lookup->request.path = lookup->link;
	int fd = open(lookup->link, O_PATH | O_CLOEXEC);

	if (fd < 0 || (lookup->root && is_local(lookup, fd)))
		return fd;
	close(fd);
	errno = EREMOTE;
	return -1;
}

static struct target_error *failure(struct target *target, int code, const char *path)
{
	char name[PATH_MAX] = {};

	if (code == EMFILE || code == ENFILE || code == ENOMEM) {
		target_report(target, target_error_for_shortage(code));
		code = EAGAIN;
	} else if (code == EAGAIN || code == EFBIG) {
		bool is_link = text_starts_with(path, "/proc/") &&
			       readlink(path, name, sizeof(name) - 1) > 0;

		target_report(target,
			      target_error_create(
				      code,
				      "some of its stacks are cut or unnamed, since %s is on a "
				      "file system that %s; move it to a local one",
				      is_link ? name : path,
				      code == EAGAIN ? "is slow to answer"
						     : "can stall, and is too large to copy"));
	}
	return target_error_from_errno(code, "cannot open %s", path);
}

/* Takes over the result of a find, with its errno. */
static struct target_error *open_found(struct target *target, struct lookup *lookup, int found,
				       struct target_file *out)
{
	const struct copy_request *request = &lookup->request;
	struct targets *targets = target->targets;
	cleanup_close int path_fd = found;
	int code = path_fd < 0 ? errno : 0;
	int refusal_code;

	*out = (struct target_file){ .fd = -1 };
	if (code == EREMOTE)
		code = copier_open(&targets->copier, &targets->allowance, request, &out->fd,
				   &out->status);
	else if (!code && fstat(path_fd, &out->status) < 0)
		code = errno;

	const char *reason =
		out->status.st_mode
			? target_file_refusal(&out->status, &request->rules, &refusal_code)
			: NULL;

	if (reason)
		return target_error_create(refusal_code, "refusing %s: %s", request->path, reason);
	if (!code && out->fd < 0 && (out->fd = target_file_reopen(path_fd)) < 0)
		code = errno;
	return code ? failure(target, code, request->path) : NULL;
}

static struct lookup lookup_with(const struct target_file_rules *rules)
{
	return (struct lookup){ .request.rules = rules ? *rules : (struct target_file_rules){} };
}

struct target_error *target_open_in(struct target *target, struct root *root, const char *path,
				    const struct target_file_rules *rules, struct target_file *out)
{
	struct lookup lookup = lookup_with(rules);

	return open_found(target, &lookup, find_in_root(&lookup, root, path), out);
}

struct target_error *target_open(struct target *target, const char *path,
				 const struct target_file_rules *rules, struct target_file *out)
{
	return target_open_in(target, target_root(target), path, rules, out);
}

struct target_error *target_open_link(struct target *target, const char *link,
				      const struct target_file_rules *rules,
				      struct target_file *out)
{
	struct lookup lookup = lookup_with(rules);

	return open_found(target, &lookup, find_by_link(&lookup, target, link), out);
}

struct target_error *target_open_path(struct target *target, const char *path,
				      bool follow_last_link, int *fd)
{
	struct lookup lookup = { .request.rules.refuse_link = !follow_last_link };

	*fd = find_in_root(&lookup, target_root(target), path);
	return *fd < 0 ? failure(target, errno, path) : NULL;
}

bool target_stat(struct target *target, struct root *root, const char *path, struct statx *status)
{
	struct lookup lookup = {};
	cleanup_close int fd = root ? find_in_root(&lookup, root, path) : -1;

	if (root && fd < 0)
		return false;
	if (!root)
		snprintf(lookup.link, sizeof(lookup.link), "/proc/%d/%s", target->pid, path);
	return statx(fd, lookup.link, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS,
		     status) == 0;
}
