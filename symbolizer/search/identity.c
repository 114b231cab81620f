#include "symbolizer/search/identity.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "common/hash.h"
#include "target/open.h"

static uint64_t nanoseconds(int64_t seconds, uint64_t rest)
{
	return seconds * SECOND + rest;
}

/* Whether a file's time stamp is later than a time in the stream. */
static bool is_after(uint64_t stamp, uint64_t time)
{
	uint64_t wall_time = clock_read(CLOCK_REALTIME) - (clock_now() - time);

	return time && stamp > wall_time + MILLISECOND;
}

void mapping_link(uint64_t start, uint64_t end, char link[static MAPPING_LINK_SIZE])
{
	snprintf(link, MAPPING_LINK_SIZE, "map_files/%" PRIx64 "-%" PRIx64, start, end);
}

/* The kernel's record has a build-id in place of the inode, so the file itself must be asked. */
static void find_inode(struct file_identity *identity, struct target *target, uint64_t time,
		       const struct mapping_info *mapping)
{
	struct root *root = target_root(target);
	char link[MAPPING_LINK_SIZE];
	struct statx status;

	mapping_link(mapping->start, mapping->start + mapping->size, link);
	if (!target_stat(target, NULL, link, &status)) {
		bool is_there = root && target_stat(target, root, mapping->path, &status);

		if (!is_there && root && errno == EREMOTE)
			return;
		if (!is_there ||
		    is_after(nanoseconds(status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec),
			     time)) {
			identity->pid = target->pid;
			return;
		}
	}
	identity->device = makedev(status.stx_dev_major, status.stx_dev_minor);
	identity->inode = status.stx_ino;
	identity->write_time = nanoseconds(status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec);
}

struct file_identity file_identity_of(struct target *target, uint64_t time,
				      const struct mapping_info *mapping)
{
	struct file_identity identity = { .build_id = mapping->build_id };
	/* The vDSO is the same in every root. */
	const struct root *root =
		target && mapping->path && mapping->path[0] == '/' ? target_root(target) : NULL;

	identity.root_id = root ? root->id : 0;
	if (!identity.build_id.size) {
		identity.device = makedev(mapping->device_major, mapping->device_minor);
		identity.inode = mapping->inode;
	} else if (target && mapping->path) {
		find_inode(&identity, target, time, mapping);
	}
	return identity;
}

bool file_identity_fits(const struct file_identity *identity, const struct stat *status,
			enum route route, uint64_t mapped_time)
{
	bool is_by_link = route == ROUTE_MAPPING;

	if (identity->inode && status->st_ino != identity->inode)
		return false;
	if (identity->write_time)
		return identity->write_time ==
		       nanoseconds(status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
	/* On overlayfs and btrfs, stat() and the kernel's mapping records give different devices.
	 */
	if (identity->inode && route == ROUTE_OUR_ROOT && status->st_dev != identity->device)
		return false;
	/* What one process has mapped says nothing of the others that share only its path. */
	if (is_by_link)
		return identity->inode || identity->pid;
	/* A file that is deleted and written again often gets the same inode. */
	return !is_after(nanoseconds(status->st_ctim.tv_sec, status->st_ctim.tv_nsec), mapped_time);
}

static size_t id_size(const struct file_identity *identity)
{
	return min_u64(identity->build_id.size, BUILD_ID_MAX);
}

bool file_identity_equals(const struct file_identity *a, const struct file_identity *b)
{
	return id_size(a) == id_size(b) &&
	       memcmp(a->build_id.bytes, b->build_id.bytes, id_size(a)) == 0 &&
	       a->device == b->device && a->inode == b->inode && a->write_time == b->write_time &&
	       a->root_id == b->root_id && a->pid == b->pid;
}

uint64_t file_identity_hash(const struct file_identity *identity)
{
	const uint64_t words[] = { identity->device, identity->inode, identity->write_time,
				   identity->root_id, identity->pid };

	return hash_combine(hash_bytes(words, sizeof(words)),
			    hash_bytes(identity->build_id.bytes, id_size(identity)));
}
