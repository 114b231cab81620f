#include "target/root.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "target/file.h"

#define MAX_ROOTS 128

struct root *roots_acquire(root_vector *roots, int pid)
{
	cleanup_close int fd = target_root_open(pid);
	struct stat namespace;
	struct stat folder;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/ns/mnt", pid);
	if (fd < 0 || fstat(fd, &folder) < 0 || stat(path, &namespace) < 0)
		return NULL;
	vector_for_each(known, roots) {
		struct root *root = *known;

		if (root->namespace_inode == namespace.st_ino && root->device == folder.st_dev &&
		    root->inode == folder.st_ino) {
			root->references++;
			return root;
		}
	}
	cleanup_free struct root *root = roots->count < MAX_ROOTS ? malloc(sizeof(*root)) : NULL;

	if (!root || !vector_push(roots, root))
		return NULL;
	*root = (struct root){
		.references = 1,
		.fd = take_fd(&fd),
		/* When a namespace dies its mounts come apart, even if its root is held. */
		.namespace_fd = open(path, O_RDONLY | O_CLOEXEC),
		.namespace_inode = namespace.st_ino,
		.device = folder.st_dev,
		.inode = folder.st_ino,
	};
	return take(root);
}

void roots_release(root_vector *roots, struct root *root)
{
	if (!root || --root->references)
		return;
	vector_for_each(known, roots) {
		if (*known == root)
			*known = roots->items[--roots->count];
	}
	close_pointer(&root->fd);
	close_pointer(&root->namespace_fd);
	free(root);
}
