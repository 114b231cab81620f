/* Removes, and meanwhile shrinks, the files that mixprof caused a process to write. */
#pragma once

#include "target/target.h"

/* At most 4,096 files. A zeroed list is empty. */
struct leftovers {
	VECTOR(struct leftover) files;
};

/*
 * Lists `path`, in the root of `target`. The file will be removed only if it was made no earlier
 * than `oldest_wall_time`, and `is_ours`, unless NULL, agrees after seeing its first 4 KiB.
 */
struct error *leftovers_add(struct leftovers *leftovers, struct target *target, const char *path,
			    bool (*is_ours)(const char *head), uint64_t oldest_wall_time);
/* Removes the files that belong to `target`'s user, or to `user` if not NULL. Empties the list. */
void leftovers_remove(struct leftovers *leftovers, struct target *target,
		      const struct file_owner *user);
/*
 * Frees the disk space of a file that we caused, well behind `position`, if the target's `user`
 * could have done so too. Updates `*freed`.
 */
void free_read_space(int fd, uid_t user, uint64_t position, uint64_t *freed);
