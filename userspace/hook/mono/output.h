/*
 * A file that the hook appends to. Only its owner can read it, it takes its name only once its
 * start is written, and it is never reached through a link that someone else planted. What cannot
 * be written now stays in `pending`, so a full disk delays the file but leaves no gap in it.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "common/buffer.h"

struct output {
	bool is_open;
	bool is_published;
	int fd;
	dev_t device;
	ino_t inode;
	uint64_t size; /* on disk */
	struct buffer pending;
	int error; /* of the last flush */
	char path[PATH_MAX];
};

/* Makes an empty file under a temporary name. */
bool output_create(struct output *output, const char *folder);
/* Flushes, and renames the file within its folder over any other. */
bool output_publish(struct output *output, const char *name);
/* Also removes a file that was never published. */
void output_close(struct output *output);

/* True if nothing is left pending. */
bool output_flush(struct output *output);
/* Makes `fd` good again if the program has closed it. */
bool output_is_reachable(struct output *output);
/* False if the file has been deleted. */
bool output_is_linked(struct output *output);
