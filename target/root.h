/*
 * The root folders of live processes. Holding one keeps its mounts reachable after the last process
 * in them exits. Processes share an entry, so a container costs two descriptors.
 */
#pragma once

#include <sys/types.h>

#include "common/vector.h"
#include "target/error.h"

#define MAX_ROOTS 1024

struct root {
	struct roots *roots;
	uint64_t id; /* never reused, and never 0 */
	size_t references;
	int fd;
	int namespace_fd;
	ino_t namespace_inode;
	dev_t device;
	ino_t inode;
};

/* A zeroed table is empty. */
struct roots {
	VECTOR(struct root *) all;
	uint64_t last_id;
};

void roots_deinit(struct roots *roots);
/* A new reference to the root of `pid`. NULL and no error if it is gone or closed to us. */
struct target_error *roots_acquire(struct roots *roots, int pid, struct root **out);

/* These three accept a NULL root. */

struct root *root_hold(struct root *root);
void root_release(struct root *root);
/* Drops the part of a path from /proc that leads to a chrooted process's root. */
const char *root_inner_path(const struct root *root, const char *path);
