#include "common/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "common/clock.h"
#include "common/hash.h"

#define MAX_LINKS 40 /* as in the kernel */

/* Resolves a path one part at a time, through descriptors, so that no part can change under it. */
struct walk {
	const char *path;
	const struct file_owner *user;
	bool stops_at_link; /* in the last part */
	mode_t folder_mode; /* makes what is missing, unless it is 0 */

	int folder;
	struct stat folder_status;
	char name[NAME_MAX + 1];
	int entry; /* what has that name in the folder, or -1 */
	struct stat status;
	bool is_descriptor; /* the entry is where a link such as /proc/self/fd/1 leads */
};

static void walk_deinit(struct walk *walk)
{
	close_pointer(&walk->folder);
	close_pointer(&walk->entry);
}

static struct error *cannot_write(const char *path, int code)
{
	return error_from_errno(code, "cannot write %s", path);
}

/* In a user namespace, the machine's root may go by another uid. */
static bool is_trusted(const struct walk *walk, uid_t uid)
{
	struct stat root;

	return uid == 0 || uid == geteuid() || (walk->user && uid == walk->user->uid) ||
	       (stat("/", &root) == 0 && uid == root.st_uid);
}

/* For a link, a FIFO or a device. Any user may be able to add a hard link to one of ours. */
static struct error *check_origin(const struct walk *walk)
{
	const struct stat *entry = &walk->status;
	bool is_device = S_ISCHR(entry->st_mode) || S_ISBLK(entry->st_mode);
	bool is_shared = walk->folder_status.st_mode & (S_IWGRP | S_IWOTH) ||
			 !is_trusted(walk, walk->folder_status.st_uid);
	const char *kind = is_device ? "device" : S_ISLNK(entry->st_mode) ? "link" : "FIFO";

	if (!is_trusted(walk, entry->st_uid) && (is_shared || !is_device))
		return error_create("cannot write %s: the %s %s belongs to another user (uid %u); "
				    "remove it, or choose another place",
				    walk->path, kind, walk->name, entry->st_uid);
	if (is_shared && entry->st_nlink > 1)
		return error_create("cannot write %s: the %s %s may be another user's hard link; "
				    "remove it, or choose another place",
				    walk->path, kind, walk->name);
	return NULL;
}

static bool open_entry(struct walk *walk, const char *name, int flags)
{
	close_pointer(&walk->entry);
	walk->entry = openat(walk->folder, name, O_PATH | O_CLOEXEC | flags);
	return walk->entry >= 0 && fstat(walk->entry, &walk->status) == 0;
}

static void descend(struct walk *walk)
{
	close_pointer(&walk->folder);
	walk->folder = take_fd(&walk->entry);
	walk->folder_status = walk->status;
}

/* Puts the link's text in front of `rest`, in `path`. Only the kernel can follow a link in /proc.
 */
static struct error *follow_link(struct walk *walk, char path[PATH_MAX], const char *rest)
{
	char text[PATH_MAX];
	struct statfs system;

	TRY(check_origin(walk));
	if (fstatfs(walk->entry, &system) == 0 && system.f_type == PROC_SUPER_MAGIC) {
		walk->is_descriptor = true;
		return open_entry(walk, walk->name, 0) ? NULL : cannot_write(walk->path, errno);
	}
	ssize_t length = readlinkat(walk->entry, "", text, sizeof(text));

	if (length < 0 || length + strlen(rest) >= PATH_MAX)
		return cannot_write(walk->path, length < 0 ? errno : ENAMETOOLONG);
	memmove(path + length, rest, strlen(rest) + 1);
	memcpy(path, text, length);
	return NULL;
}

/* Opens the next part of the path, and moves past it. Only the last part may be missing. */
static struct error *take_part(struct walk *walk, const char **rest)
{
	*rest += strspn(*rest, "/");

	size_t length = strcspn(*rest, "/");

	if (length > NAME_MAX)
		return cannot_write(walk->path, ENAMETOOLONG);
	snprintf(walk->name, sizeof(walk->name), "%.*s", (int)(length ?: 1), length ? *rest : ".");
	*rest += length;
	walk->is_descriptor = false;
	if (walk->folder_mode &&
	    mkdirat(walk->folder, walk->name,
		    (*rest)[strspn(*rest, "/")] ? 0755 : walk->folder_mode) != 0) {
		int code = errno;

		return open_entry(walk, walk->name, O_NOFOLLOW) ? NULL
								: cannot_write(walk->path, code);
	}
	if (open_entry(walk, walk->name, O_NOFOLLOW) || (errno == ENOENT && !**rest))
		return NULL;
	return cannot_write(walk->path, errno);
}

static struct error *walk_path(struct walk *walk)
{
	char path[PATH_MAX];
	const char *rest = path;

	walk->folder = AT_FDCWD;
	walk->entry = -1;
	if (!*walk->path || snprintf(path, sizeof(path), "%s", walk->path) >= PATH_MAX)
		return cannot_write(walk->path, *walk->path ? ENAMETOOLONG : ENOENT);
	for (int links = 0; links <= MAX_LINKS;) {
		if (rest == path && !open_entry(walk, *path == '/' ? "/" : ".", 0))
			return cannot_write(walk->path, errno);
		descend(walk);
		TRY(take_part(walk, &rest));
		if (walk->entry >= 0 && S_ISLNK(walk->status.st_mode) &&
		    (*rest || !walk->stops_at_link)) {
			TRY(follow_link(walk, path, rest));
			rest = walk->is_descriptor ? rest : path;
			links++;
		}
		if (!*rest)
			return NULL;
	}
	return cannot_write(walk->path, ELOOP);
}

struct error *output_folder_open(const char *path, mode_t mode, const struct file_owner *user,
				 int *fd)
{
	CLEANUP(walk_deinit) struct walk walk = { path, user, .folder_mode = mode };

	assert(mode);
	TRY(walk_path(&walk));
	if (walk.entry < 0 || !S_ISDIR(walk.status.st_mode))
		return cannot_write(path, ENOTDIR);
	*fd = take_fd(&walk.entry);
	return NULL;
}

static struct error *open_stream(struct output_file *file, const struct walk *walk)
{
	int flags = walk->is_descriptor ? 0 : O_NOFOLLOW;
	struct stat status;

	if (S_ISDIR(walk->status.st_mode))
		return cannot_write(file->path, EISDIR);
	if (!walk->is_descriptor)
		TRY(check_origin(walk));
	if (S_ISREG(walk->status.st_mode))
		flags |= O_APPEND;
	file->is_stream = true;
	file->fd = openat(walk->folder, walk->name, O_WRONLY | O_CLOEXEC | O_NOCTTY | flags);
	if (file->fd < 0 || fstat(file->fd, &status) != 0)
		return cannot_write(file->path, errno);
	if (status.st_dev != walk->status.st_dev || status.st_ino != walk->status.st_ino)
		return error_create("cannot write %s: it was replaced while being opened",
				    file->path);
	return NULL;
}

/* False, with errno set, if it fails. */
static bool clear_name(const struct walk *walk, unsigned int flags)
{
	char old[sizeof(walk->name) + sizeof(".old")];

	snprintf(old, sizeof(old), "%s.old", walk->name);
	if (walk->entry < 0 || flags & OUTPUT_STAGED)
		return true;
	if (flags & OUTPUT_KEEPS_OLD && walk->status.st_size)
		return renameat(walk->folder, walk->name, walk->folder, old) == 0;
	return unlinkat(walk->folder, walk->name, 0) == 0;
}

static struct error *create_regular(struct output_file *file, struct walk *walk, unsigned int flags)
{
	const struct stat *old = &walk->status;
	bool replaces_public = walk->entry >= 0 && !(flags & OUTPUT_PRIVATE);
	/* A file that another user left in a shared folder must not choose who reads this one. */
	bool inherits = replaces_public && (is_trusted(walk, old->st_uid) ||
					    old->st_uid == walk->folder_status.st_uid);
	const struct file_owner *owner =
		inherits ? &(struct file_owner){ old->st_uid, old->st_gid } : walk->user;
	char temporary[sizeof(file->temporary)] = "";

	if ((replaces_public && faccessat(walk->folder, walk->name, W_OK, 0) != 0) ||
	    !clear_name(walk, flags))
		return cannot_write(file->path, errno);
	if (flags & OUTPUT_STAGED)
		snprintf(temporary, sizeof(temporary), ".mixprof-%016llx",
			 (unsigned long long)hash_combine(clock_now(), gettid()));
	file->fd = openat(walk->folder, *temporary ? temporary : walk->name,
			  O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
			  inherits || flags & OUTPUT_PRIVATE ? 0600 : 0666);
	if (file->fd < 0)
		return cannot_write(file->path, errno);
	file->folder = take_fd(&walk->folder);
	memcpy(file->name, walk->name, sizeof(file->name));
	memcpy(file->temporary, temporary, sizeof(temporary));
	/* Ordinary users cannot give files away, and some file systems have no owners or modes. */
	if ((owner && fchown(file->fd, owner->uid, owner->gid) != 0 && errno == EIO) ||
	    (inherits && fchmod(file->fd, old->st_mode & 0777) != 0 && errno == EIO))
		return cannot_write(file->path, errno);
	return NULL;
}

struct error *output_file_create(struct output_file *file, const char *path, unsigned int flags,
				 const struct file_owner *user)
{
	CLEANUP(walk_deinit) struct walk walk = { path, user };

	*file = (struct output_file){
		.path = path, .fd = -1, .folder = -1, .keeps_old = flags & OUTPUT_KEEPS_OLD
	};
	TRY(walk_path(&walk));
	if (walk.entry >= 0 && (walk.is_descriptor || !S_ISREG(walk.status.st_mode)))
		return open_stream(file, &walk);
	if (flags & OUTPUT_KEEPS_OLD) {
		walk_deinit(&walk);
		walk.stops_at_link = true;
		TRY(walk_path(&walk));
	}
	return create_regular(file, &walk, flags);
}

struct error *output_file_commit(struct output_file *file)
{
	char old[sizeof(file->name) + sizeof(".old")];

	snprintf(old, sizeof(old), "%s.old", file->name);
	if (*file->temporary && file->keeps_old &&
	    renameat(file->folder, file->name, file->folder, old) != 0 && errno != ENOENT)
		return cannot_write(file->path, errno);
	if (*file->temporary &&
	    renameat(file->folder, file->temporary, file->folder, file->name) != 0)
		return cannot_write(file->path, errno);
	*file->temporary = '\0';
	return NULL;
}

void output_file_deinit(struct output_file *file)
{
	if (!file->path)
		return;
	if (*file->temporary)
		unlinkat(file->folder, file->temporary, 0);
	close_pointer(&file->fd);
	close_pointer(&file->folder);
	*file = (struct output_file){};
}
