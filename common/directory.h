/*
 * Lists a directory:
 *
 *	CLEANUP(directory_close) DIR *directory = directory_open(AT_FDCWD, path);
 *
 *	directory_for_each(name, directory)
 *		...
 */
#pragma once

#include <dirent.h>
#include <fcntl.h>

#include "common/cleanup.h"

/* `path` is relative to `parent`, and "." lists `parent` itself. NULL, with errno set, on failure.
 */
DIR *directory_open(int parent, const char *path);
void directory_close(DIR **directory);
/* The next name other than "." and "..", or NULL. A NULL directory is empty. */
const char *directory_next(DIR *directory);

#define directory_for_each(name, directory)                                                        \
	for (const char *name; /* NOLINT(bugprone-macro-parentheses) */                            \
	     ((name) = directory_next(directory));)
