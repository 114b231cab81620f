#include "target/root.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "common/text.h"

#define MAX_MOUNTS 16384

/* 9p and virtiofs are served by the hypervisor, like a virtual disk. */
static const char local_types[] = " ext2 ext3 ext4 xfs btrfs f2fs zfs bcachefs tmpfs ramfs rootfs "
				  "devtmpfs hugetlbfs overlay squashfs erofs vfat exfat ntfs3 9p "
				  "virtiofs proc sysfs ";

void roots_deinit(struct roots *roots)
{
	root_release(take(roots->own));
	assert(!roots->all.count);
	vector_deinit(&roots->all);
}

/* With no fields asked for, even a FUSE mount that is closed to us tells its device. */
static bool peek(int fd, unsigned int fields, struct statx *status, dev_t *device)
{
	const int flags = AT_EMPTY_PATH | AT_STATX_DONT_SYNC;

	*status = (struct statx){};
	if (statx(fd, "", flags, fields, status) < 0 && statx(fd, "", flags, 0, status) < 0)
		return false;
	*device = makedev(status->stx_dev_major, status->stx_dev_minor);
	return true;
}

static struct target_error *failure(int code)
{
	if (code != EMFILE && code != ENFILE && code != ENOMEM)
		return NULL;
	return target_error_for_shortage(code);
}

/* `process` is a pid or "self". */
static struct target_error *acquire(struct roots *roots, const char *process,
				    const char *folder_path, struct root **out)
{
	cleanup_close int fd = open(folder_path, O_PATH | O_CLOEXEC);
	struct stat namespace = {};
	struct statx folder;
	char path[48];
	dev_t device;

	*out = NULL;
	if (fd < 0 || !peek(fd, STATX_INO, &folder, &device))
		return failure(errno);
	snprintf(path, sizeof(path), "/proc/%s/ns/mnt", process);
	if (stat(path, &namespace) < 0 && strcmp(process, "self") != 0)
		return NULL;
	vector_for_each(known, &roots->all) {
		struct root *root = *known;

		if (root->namespace_inode == namespace.st_ino && root->device == device &&
		    root->inode == folder.stx_ino) {
			*out = root_hold(root);
			return NULL;
		}
	}
	if (roots->all.count == MAX_ROOTS)
		return target_error_create(ENOSPC,
					   "the root folders of %d containers are held "
					   "already, so some of its files may go unread",
					   MAX_ROOTS);
	snprintf(path, sizeof(path), "/proc/%s/mountinfo", process);
	cleanup_file FILE *mounts = fopen(path, "re");

	if (!mounts && (errno == EMFILE || strcmp(process, "self") != 0))
		return failure(errno);
	cleanup_free struct root *root = malloc(sizeof(*root));

	if (!root || !vector_push(&roots->all, root))
		return failure(ENOMEM);
	*root = (struct root){
		.roots = roots,
		.id = ++roots->last_id,
		.references = 1,
		.fd = take_fd(&fd),
		.mounts = take(mounts),
		.namespace_inode = namespace.st_ino,
		.device = device,
		.inode = folder.stx_ino,
	};
	*out = take(root);
	return NULL;
}

struct root *roots_find(const struct roots *roots, uint64_t id)
{
	vector_for_each(root, &roots->all) {
		if ((*root)->id == id)
			return *root;
	}
	return NULL;
}

struct root *roots_own(struct roots *roots)
{
	struct statx status;

	if (roots->own)
		return roots->own;
	target_error_destroy(acquire(roots, "self", "/", &roots->own));
	/* Every memfd and shared anonymous mapping is on one mount, which no list shows. */
	cleanup_close int fd = memfd_create("", MFD_CLOEXEC);

	peek(fd, 0, &status, &roots->shared_memory_device);
	return roots->own;
}

struct target_error *roots_acquire(struct roots *roots, int pid, struct root **out)
{
	char process[16];
	char path[32];

	roots_own(roots);
	snprintf(process, sizeof(process), "%d", pid);
	snprintf(path, sizeof(path), "/proc/%d/root", pid);
	return acquire(roots, process, path, out);
}

/* Ids and devices are reused after an unmount, so the list is read again at each change. */
static void refresh_mounts(struct root *root)
{
	struct pollfd change = { .fd = fileno(root->mounts), .events = POLLPRI };
	cleanup_free char *line = NULL;
	size_t capacity = 0;

	if (poll(&change, 1, 0) == 0 && root->has_read_mounts)
		return;
	root->has_read_mounts = true;
	root->local_mounts.count = 0;
	rewind(root->mounts);
	for (int i = 0; i < MAX_MOUNTS && getline(&line, &capacity, root->mounts) > 0; i++) {
		char *type = strstr(line, " - ");
		char *end = type ? strchr(type + 3, ' ') : NULL;
		unsigned int major;
		unsigned int minor;
		uint64_t id;

		if (!end || sscanf(line, "%" SCNu64 " %*u %u:%u", &id, &major, &minor) != 3)
			continue;
		end[1] = '\0';
		if (strstr(local_types, type + 2))
			(void)vector_push(&root->local_mounts,
					  (struct local_mount){ id, makedev(major, minor) });
	}
}

static bool lists(struct root *root, uint64_t id, dev_t device)
{
	if (!root || !root->mounts)
		return false;
	refresh_mounts(root);
	vector_for_each(mount, &root->local_mounts) {
		if (mount->device == device || mount->id == id)
			return true;
	}
	return false;
}

/* A chrooted process's list leaves out the mount that its root is on, which ours may show. */
static bool is_local(struct root *root, uint64_t id, dev_t device)
{
	struct root *own = root->roots->own;

	return (own && device == own->device) || device == root->roots->shared_memory_device ||
	       lists(root, id, device) || lists(own, id, device);
}

bool root_has_local_device(struct root *root, dev_t device)
{
	return is_local(root, UINT64_MAX, device);
}

bool root_has_local_file(struct root *root, int path_fd, dev_t *device)
{
	struct statx status;

	/* On btrfs and overlayfs a file's device need not be its mount's. Linux 5.8 added the id.
	 */
	*device = 0;
	return peek(path_fd, STATX_MNT_ID, &status, device) &&
	       is_local(root, status.stx_mask & STATX_MNT_ID ? status.stx_mnt_id : UINT64_MAX,
			*device);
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
	fclose_pointer(&root->mounts);
	vector_deinit(&root->local_mounts);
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
