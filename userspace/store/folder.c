#include "store/folder.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "common/directory.h"
#include "common/output_file.h"

#define LAYOUT_TEXT "mixprof agent 1\n"

static struct error *write_layout(const struct folder *folder)
{
	cleanup_close int fd = folder_begin_file(folder);
	int code = fd < 0 ? errno : file_write_all(fd, LAYOUT_TEXT, strlen(LAYOUT_TEXT));

	/* Without fsync(), a power cut could leave it empty, and every later start would fail. */
	if (!code)
		code = fsync(fd) == 0 ? folder_name_file(folder, LAYOUT_NAME) : errno;
	if (!code)
		return NULL;
	folder_remove(folder, UNFINISHED_NAME);
	return error_create("cannot write to %s: %s; choose another --dir", folder->path,
			    strerror(code));
}

static struct error *check_layout(const struct folder *folder)
{
	cleanup_close int fd =
		openat(folder->fd, LAYOUT_NAME, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	char text[2 * sizeof(LAYOUT_TEXT)] = "";

	if (fd < 0 && errno == ENOENT)
		return write_layout(folder);
	if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
		return error_from_errno(errno, "cannot read %s/" LAYOUT_NAME, folder->path);
	if (strcmp(text, LAYOUT_TEXT) == 0)
		return NULL;
	return error_create("%s/" LAYOUT_NAME " is from a newer mixprof or from another program; "
			    "upgrade, or choose another --dir",
			    folder->path);
}

struct error *folder_init(struct folder *folder, const char *path,
			  const struct file_owner *sudo_user)
{
	cleanup_close int place = -1;

	*folder = (struct folder){ path, -1 };
	TRY(output_folder_open(path, 0700, sudo_user, &place));
	folder->fd = openat(place, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (folder->fd < 0)
		return error_from_errno(errno, "cannot open the folder %s", path);
	if (flock(folder->fd, LOCK_EX | LOCK_NB) == 0)
		return check_layout(folder);
	if (errno != EWOULDBLOCK)
		return error_from_errno(errno, "cannot lock %s", path);
	return error_create("another agent is using %s; stop it, or choose another --dir", path);
}

void folder_deinit(struct folder *folder)
{
	close_pointer(&folder->fd);
}

struct error *folder_init_inside(struct folder *folder, const struct folder *parent,
				 const char *name)
{
	struct stat status;

	*folder = (struct folder){ name, -1 };
	if (mkdirat(parent->fd, name, 0700) == 0 || errno == EEXIST)
		folder->fd =
			openat(parent->fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW);
	if (folder->fd < 0 || fstat(folder->fd, &status) != 0)
		return error_from_errno(errno, "cannot open the folder %s/%s", parent->path, name);
	if (status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH))
		return error_create("another user can write to %s/%s; remove it, or choose another "
				    "--dir",
				    parent->path, name);
	return NULL;
}

int folder_begin_file(const struct folder *folder)
{
	folder_remove(folder, UNFINISHED_NAME);
	return openat(folder->fd, UNFINISHED_NAME, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

int folder_name_file(const struct folder *folder, const char *name)
{
	return renameat(folder->fd, UNFINISHED_NAME, folder->fd, name) == 0 ? 0 : errno;
}

void folder_remove(const struct folder *folder, const char *name)
{
	unlinkat(folder->fd, name, 0);
}

bool folder_has(const struct folder *folder, const char *name)
{
	struct stat status;

	return fstatat(folder->fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

bool folder_is_deleted(const struct folder *folder)
{
	struct stat status;

	return fstat(folder->fd, &status) == 0 && status.st_nlink == 0;
}

static bool has_shape(const char *name, const char *shape)
{
	while (*shape && (*shape == '#' ? isdigit((unsigned char)*name) : *name == *shape)) {
		name++;
		shape++;
	}
	return !*name && !*shape;
}

static int compare_files(const void *first, const void *second)
{
	const struct own_file *a = first;
	const struct own_file *b = second;

	return strcmp(a->name, b->name);
}

struct error *folder_list(const struct folder *folder, const char *shape, own_file_vector *files)
{
	CLEANUP(directory_close) DIR *directory = directory_open(folder->fd, ".");
	uid_t user = geteuid();

	if (!directory)
		return error_from_errno(errno, "cannot list %s", folder->path);
	directory_for_each(name, directory) {
		struct stat status;

		if (!has_shape(name, shape) ||
		    fstatat(folder->fd, name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
		    !S_ISREG(status.st_mode) || status.st_uid != user)
			continue;
		struct own_file file = {
			.size = status.st_size,
			.wall_time = status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec,
		};

		memcpy(file.name, name, min_u64(strlen(shape), sizeof(file.name) - 1));
		TRY_ALLOC(vector_push(files, file));
	}
	vector_sort(files, compare_files);
	return NULL;
}
