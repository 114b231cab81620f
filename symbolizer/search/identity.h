/*
 * Tells mapped files apart. Processes share a module, and so its names and unwind rules, only if
 * their identities are equal. A build-id is merely what a file claims, so when live it never
 * decides that alone.
 */
#pragma once

#include "symbolizer/code.h"
#include "target/target.h"

struct file_identity {
	/* What the kernel said: a build-id, an inode, or in old recordings neither. */
	struct build_id build_id;
	dev_t device;
	uint64_t inode;
	/* The rest is 0 unless live. Beside a build-id, the two above then come from stat(). */
	uint64_t change_time;
	uint64_t root_id; /* a root brings debug files of its own */
	int pid;          /* set if the file could not be told from others with its build-id */
};

/* `target` is NULL unless live. Call it early, since the process may be gone by its first lookup.
 */
struct file_identity file_identity_of(struct target *target, const struct mapping_info *mapping);
bool file_identity_equals(const struct file_identity *a, const struct file_identity *b);
uint64_t file_identity_hash(const struct file_identity *identity);
