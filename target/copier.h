/*
 * Copies files from file systems that can stall, such as FUSE and NFS, into memory.
 *
 * Looking up a name there, or even closing a file, can take for ever, and a thread whose request a
 * FUSE daemon has accepted cannot be killed, so it would keep mixprof from exiting. Each file is
 * therefore read by a helper process that holds none of our descriptors.
 */
#pragma once

#include "common/vector.h"
#include "target/allowance.h"
#include "target/file.h"

struct copy_request {
	int root_fd;      /* -1 for a link in /proc, which is followed wherever it leads */
	uint64_t root_id; /* with the path, it tells requests apart */
	const char *path;
	struct target_file_rules rules;
	dev_t device; /* of the file system that may stall */
};

/* A zeroed copier is idle. */
struct copier {
	VECTOR(struct copy *) copies;
	uint64_t time_waited; /* and not yet made up for by rounds */
};

/* Kills the helpers. One that cannot die yet stays a child of this process, and sends no signal. */
void copier_deinit(struct copier *copier);
/* Frees the copies that nobody has open any more, and lets those that follow a file grow. */
void copier_start_round(struct copier *copier);
/*
 * Gives a descriptor of the copy and returns 0, or returns an errno value. EAGAIN: the copy is not
 * ready, after a short wait at the first request. EFBIG: `allowance` has no room for it. `status`
 * is the original's, and is also set if the rules refuse the file.
 */
int copier_open(struct copier *copier, struct allowance *allowance,
		const struct copy_request *request, int *fd, struct stat *status);
/* Whether a copy no longer follows its original, which was rewritten, replaced or is too large. */
bool copier_has_stopped(int fd);
