#include "symbolizer/search/identity.h"

#include <string.h>
#include <sys/sysmacros.h>

#include "common/hash.h"

struct file_identity file_identity_of(struct target *target, const struct mapping_info *mapping)
{
	struct file_identity identity = { .build_id = mapping->build_id };
	const struct root *root = target ? target_root(target) : NULL;

	identity.root_id = root ? root->id : 0;
	if (!identity.build_id.size) {
		identity.device = makedev(mapping->device_major, mapping->device_minor);
		identity.inode = mapping->inode;
	}
	return identity;
}

static size_t id_size(const struct file_identity *identity)
{
	return min_u64(identity->build_id.size, BUILD_ID_MAX);
}

bool file_identity_equals(const struct file_identity *a, const struct file_identity *b)
{
	return id_size(a) == id_size(b) &&
	       memcmp(a->build_id.bytes, b->build_id.bytes, id_size(a)) == 0 &&
	       a->device == b->device && a->inode == b->inode && a->change_time == b->change_time &&
	       a->root_id == b->root_id && a->pid == b->pid;
}

uint64_t file_identity_hash(const struct file_identity *identity)
{
	const uint64_t words[] = { identity->device, identity->inode, identity->change_time,
				   identity->root_id, identity->pid };

	return hash_combine(hash_bytes(words, sizeof(words)),
			    hash_bytes(identity->build_id.bytes, id_size(identity)));
}
