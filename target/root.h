/*
 * The root folders of live processes. Holding one keeps its mounts reachable after the last process
 * in them exits. Processes share an entry, so a container costs two descriptors.
 */
#pragma once

#include <sys/types.h>

#include "common/vector.h"
#include "target/error.h"

#define MAX_ROOTS 1024

struct local_mount {
	uint64_t id;
	dev_t device;
};

struct root {
	struct roots *roots;
	uint64_t id; /* never reused, and never 0 */
	size_t references;
	int fd;
	/* Its mountinfo, which also keeps its mount namespace, and so its mounts, alive. */
	FILE *mounts;
	ino_t namespace_inode;
	dev_t device;
	ino_t inode;
	bool has_read_mounts;
	VECTOR(struct local_mount) local_mounts;
};

/* A zeroed table is empty. */
struct roots {
	VECTOR(struct root *) all;
	uint64_t last_id;
	struct root *own; /* made when first needed */
	dev_t shared_memory_device;
};

void roots_deinit(struct roots *roots);
/* A new reference to the root of `pid`. NULL and no error if it is gone or closed to us. */
struct target_error *roots_acquire(struct roots *roots, int pid, struct root **out);

/* The root with this id, borrowed, or NULL if nobody holds it any more. */
struct root *roots_find(const struct roots *roots, uint64_t id);
/* Our own root, borrowed. NULL if descriptors or memory ran out. */
struct root *roots_own(struct roots *roots);

/*
 * Whether a file is on a file system that cannot stall for as long as a user or a network likes:
 * one of a known local type, or the one that our own root is on. Neither call asks that file
 * system.
 */
bool root_has_local_device(struct root *root, dev_t device);
/* Sets `device` in either case. */
bool root_has_local_file(struct root *root, int path_fd, dev_t *device);

/* These three accept a NULL root. */

struct root *root_hold(struct root *root);
void root_release(struct root *root);
/* Drops the part of a path from /proc that leads to a chrooted process's root. */
const char *root_inner_path(const struct root *root, const char *path);
