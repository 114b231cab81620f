/*
 * Tells mapped files apart. Processes share a module, and so its names and unwind rules, only if
 * their identities are equal. A build-id is merely what a file claims, so a live file is known by
 * its inode.
 */
#pragma once

#include <sys/stat.h>

#include "symbolizer/code.h"
#include "target/target.h"

#define MAPPING_LINK_SIZE 48

/* How a candidate for a mapped file was reached. */
enum route {
	ROUTE_MAPPING,  /* the kernel's own link to a mapped file */
	ROUTE_ITS_ROOT, /* its path, in the process's root */
	ROUTE_OUR_ROOT,
};

struct file_identity {
	/* What the kernel said: a build-id, an inode, or in old recordings neither. */
	struct build_id build_id;
	dev_t device;
	uint64_t inode;
	uint64_t root_id; /* 0 unless live; a root brings debug files of its own */
};

/* Tells apart the contents that one inode has had. */
struct file_version {
	uint64_t size;
	struct timespec change_time;
};

/* `target` is NULL unless live. Call it early, as the process may be gone by its first lookup. */
struct file_identity file_identity_of(struct target *target, const struct mapping_info *mapping);
/* Whether a candidate can be the file, its build-id aside. `mapped_time` is 0 unless live. */
bool file_identity_fits(const struct file_identity *identity, const struct stat *status,
			enum route route, uint64_t mapped_time);
/* The name under /proc/PID of the link to a mapped file. */
void mapping_link(uint64_t start, uint64_t end, char link[static MAPPING_LINK_SIZE]);
bool file_identity_equals(const struct file_identity *a, const struct file_identity *b);
uint64_t file_identity_hash(const struct file_identity *identity);
