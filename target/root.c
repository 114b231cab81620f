#include "target/root.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "common/text.h"
#include "target/file.h"

void roots_deinit(struct roots *roots)
{
	assert(!roots->all.count);
	vector_deinit(&roots->all);
}

struct target_error *roots_acquire(struct roots *roots, int pid, struct root **out)
{
	cleanup_close int fd = target_root_open(pid);
	struct stat namespace;
	struct stat folder;
	char path[32];

	*out = NULL;
	snprintf(path, sizeof(path), "/proc/%d/ns/mnt", pid);
	if (fd < 0 || fstat(fd, &folder) < 0 || stat(path, &namespace) < 0)
		return NULL;
	vector_for_each(known, &roots->all) {
		struct root *root = *known;

		if (root->namespace_inode == namespace.st_ino && root->device == folder.st_dev &&
		    root->inode == folder.st_ino) {
			*out = root_hold(root);
			return NULL;
		}
	}
	if (roots->all.count == MAX_ROOTS)
		return target_error_create(ENOSPC,
					   "the root folders of %d containers are held "
					   "already, so some of its files may go unread",
					   MAX_ROOTS);
	cleanup_free struct root *root = malloc(sizeof(*root));

	if (!root || !vector_push(&roots->all, root))
		return target_error_from_errno(ENOMEM, "cannot hold its root folder");
	*root = (struct root){
		.roots = roots,
		.id = ++roots->last_id,
		.references = 1,
		.fd = take_fd(&fd),
		/* When a namespace dies its mounts come apart, even if its root is held. */
		.namespace_fd = open(path, O_RDONLY | O_CLOEXEC),
		.namespace_inode = namespace.st_ino,
		.device = folder.st_dev,
		.inode = folder.st_ino,
	};
	*out = take(root);
	return NULL;
}

struct root *root_hold(struct root *root)
{
	if (root)
		root->references++;
	return root;
}

void root_release(struct root *root)
{
	if (!root || --root->references)
		return;
	vector_for_each(known, &root->roots->all) {
		if (*known == root)
			*known = root->roots->all.items[--root->roots->all.count];
	}
	close_pointer(&root->fd);
	close_pointer(&root->namespace_fd);
	free(root);
}

const char *root_inner_path(const struct root *root, const char *path)
{
	char prefix[PATH_MAX] = {};
	char link[32];

	snprintf(link, sizeof(link), "/proc/self/fd/%d", root ? root->fd : -1);
	if (readlink(link, prefix, sizeof(prefix) - 1) <= 0 || !text_starts_with(path, prefix))
		return path;
	if (!path[strlen(prefix)])
		return "/";
	return path[strlen(prefix)] == '/' ? path + strlen(prefix) : path;
}
