/*
 * The root folders of live processes. Holding one keeps its mounts reachable after the last process
 * in them exits. Processes share an entry, so a container costs two descriptors.
 */
#pragma once

#include <sys/types.h>

#include "common/vector.h"

struct root {
	size_t references;
	int fd;
	int namespace_fd;
	ino_t namespace_inode;
	dev_t device;
	ino_t inode;
};

typedef VECTOR(struct root *) root_vector;

/* A new reference to the root of `pid`. NULL if the process is gone or too many are held. */
struct root *roots_acquire(root_vector *roots, int pid);
/* `root` may be NULL. */
void roots_release(root_vector *roots, struct root *root);
