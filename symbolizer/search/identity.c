#include "symbolizer/search/identity.h"

#include <inttypes.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "common/clock.h"
#include "common/hash.h"

/* Whether a file's time stamp is later than a time in the stream. */
static bool is_after(struct timespec stamp, uint64_t time)
{
	uint64_t wall_time = clock_read(CLOCK_REALTIME) - (clock_now() - time);

	return time && stamp.tv_sec * SECOND + stamp.tv_nsec > wall_time + MILLISECOND;
}

void mapping_link(uint64_t start, uint64_t end, char link[static MAPPING_LINK_SIZE])
{
	snprintf(link, MAPPING_LINK_SIZE, "map_files/%" PRIx64 "-%" PRIx64, start, end);
}

struct file_identity file_identity_of(struct target *target, const struct mapping_info *mapping)
{
	/* The vDSO is the same in every root. */
	const struct root *root =
		target && mapping->path && mapping->path[0] == '/' ? target_root(target) : NULL;

	return (struct file_identity){
		.build_id = mapping->build_id,
		.device = makedev(mapping->device_major, mapping->device_minor),
		.inode = mapping->inode,
		.root_id = root ? root->id : 0,
	};
}

bool file_identity_fits(const struct file_identity *identity, const struct stat *status,
			enum route route, uint64_t mapped_time)
{
	/* On overlayfs and btrfs, stat() and the kernel's records give different devices. */
	bool is_same_device = status->st_dev == identity->device;
	/* An overlay can renumber inodes too. Then an unchanged file at the same path must do. */
	bool is_renumbered =
		!is_same_device && !major(status->st_dev) && route == ROUTE_ITS_ROOT && mapped_time;

	if (identity->inode && status->st_ino != identity->inode && !is_renumbered)
		return false;
	if (identity->inode && route == ROUTE_OUR_ROOT && !is_same_device)
		return false;
	/* What one process has mapped says nothing of the others that share only its path. */
	if (route == ROUTE_MAPPING)
		return identity->inode;
	/* A file that is deleted and written again often gets the same inode. */
	return !is_after(status->st_ctim, mapped_time);
}

static size_t id_size(const struct file_identity *identity)
{
	return min_u64(identity->build_id.size, BUILD_ID_MAX);
}

bool file_identity_equals(const struct file_identity *a, const struct file_identity *b)
{
	return id_size(a) == id_size(b) &&
	       memcmp(a->build_id.bytes, b->build_id.bytes, id_size(a)) == 0 &&
	       a->device == b->device && a->inode == b->inode && a->root_id == b->root_id;
}

uint64_t file_identity_hash(const struct file_identity *identity)
{
	const uint64_t words[] = { identity->device, identity->inode, identity->root_id };

	return hash_combine(hash_bytes(words, sizeof(words)),
			    hash_bytes(identity->build_id.bytes, id_size(identity)));
}
