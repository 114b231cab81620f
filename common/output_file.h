/*
 * Makes the files and folders that the user names. The caller is often root, in a folder that
 * others can write. So these follow a link, or open a FIFO or a device, only if another user cannot
 * have planted it, and that holds for every part of the path. An existing regular file is replaced
 * and never written, so a hard link to it leads nowhere.
 *
 * In both functions `user` is the one who ran sudo, or NULL. Their links are trusted like ours.
 */
#pragma once

#include <limits.h>

#include "common/file.h"

enum output_flags {
	OUTPUT_PRIVATE = 1 << 0, /* mode 0600; else that of the file it replaces, or the umask's */
	OUTPUT_STAGED = 1 << 1,  /* has a temporary name until output_file_commit() */
	OUTPUT_KEEPS_OLD = 1 << 2, /* what had the name, even a link, is renamed to NAME.old */
};

/* A zeroed one is closed. */
struct output_file {
	const char *path; /* borrowed */
	int fd;
	bool is_stream; /* a FIFO, a device or an inherited descriptor, so do not seek */
	bool keeps_old;
	int folder;
	char name[NAME_MAX + 1];
	char temporary[32]; /* its name in `folder` while it is staged, or empty */
};

/* A new file goes to `user`. Deinit it after a failure too. */
struct error *output_file_create(struct output_file *file, const char *path, unsigned int flags,
				 const struct file_owner *user);
struct error *output_file_commit(struct output_file *file);
/* Removes a staged file that was not committed. */
void output_file_deinit(struct output_file *file);

/* Gives an O_PATH descriptor. Makes the folder with `mode` if it is missing, and those above it. */
struct error *output_folder_open(const char *path, mode_t mode, const struct file_owner *user,
				 int *fd);
