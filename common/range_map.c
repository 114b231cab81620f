/* A two-level tree: an index of sorted leaves. Both levels are shared and copied on write. */
#include "common/range_map.h"

#include <stdlib.h>
#include <string.h>

#define LEAF_MIN 8
#define LEAF_MAX 256

struct leaf {
	uint32_t references;
	uint32_t count; /* never 0 between operations */
	uint32_t capacity;
	struct range ranges[];
};

struct branch {
	uint64_t end; /* of the leaf's last range */
	struct leaf *leaf;
};

struct range_index {
	size_t references;
	size_t range_count;
	size_t count;
	size_t capacity;
	struct branch branches[];
};

struct position {
	size_t branch;
	size_t slot;
};

static void hold(struct range_value *value)
{
	if (value)
		value->references++;
}

void range_value_drop(struct range_owner *owner, struct range_value *value)
{
	if (!value || --value->references)
		return;
	if (owner)
		owner->release(owner, value);
	else
		free(value);
}

static void leaf_drop(struct range_owner *owner, struct leaf *leaf)
{
	if (--leaf->references)
		return;
	for (size_t slot = 0; slot < leaf->count; slot++)
		range_value_drop(owner, leaf->ranges[slot].value);
	free(leaf);
}

void range_map_clear(struct range_map *map)
{
	struct range_index *index = map->index;

	map->index = NULL;
	if (!index || --index->references)
		return;
	for (size_t branch = 0; branch < index->count; branch++)
		leaf_drop(map->owner, index->branches[branch].leaf);
	free(index);
}

struct range_map range_map_copy(const struct range_map *map)
{
	if (map->index)
		map->index->references++;
	return *map;
}

size_t range_map_count(const struct range_map *map)
{
	return map->index ? map->index->range_count : 0;
}

/* Finds the first range that ends above `address`. False if there is none. */
static bool locate(const struct range_index *index, uint64_t address, struct position *position)
{
	size_t low = 0;

	if (!index || !index->count || index->branches[index->count - 1].end <= address)
		return false;
	for (size_t span = index->count; span > 1; span -= span / 2)
		low += index->branches[low + span / 2 - 1].end <= address ? span / 2 : 0;
	const struct leaf *leaf = index->branches[low].leaf;

	*position = (struct position){ .branch = low };
	for (size_t span = leaf->count; span > 1; span -= span / 2)
		position->slot +=
			leaf->ranges[position->slot + span / 2 - 1].end <= address ? span / 2 : 0;
	return true;
}

const struct range *range_map_first(const struct range_map *map, uint64_t start, uint64_t end)
{
	struct position at;

	if (start >= end || !locate(map->index, start, &at))
		return NULL;
	const struct range *range = &map->index->branches[at.branch].leaf->ranges[at.slot];

	return range->start < end ? range : NULL;
}

/* Makes the index this map's own, with room for one more branch. */
static bool own_index(struct range_map *map)
{
	struct range_index *old = map->index;

	if (old && old->references == 1 && old->count < old->capacity)
		return true;
	size_t count = old ? old->count : 0;
	size_t capacity = count + count / 2 + 2;
	struct range_index *index = malloc(sizeof(*index) + capacity * sizeof(struct branch));

	if (!index)
		return false;
	/* Unlike an assignment, this does not tell clang's analyzer that the branches are NULL. */
	memcpy(index, &(struct range_index){ 1, range_map_count(map), count, capacity },
	       sizeof(*index));
	for (size_t branch = 0; branch < count; branch++) {
		index->branches[branch] = old->branches[branch];
		index->branches[branch].leaf->references++;
	}
	range_map_clear(map);
	map->index = index;
	return true;
}

static struct leaf *leaf_create(const struct range *ranges, size_t count)
{
	size_t capacity = min_u64(LEAF_MAX, count + count / 2 + LEAF_MIN);
	struct leaf *leaf = malloc(sizeof(*leaf) + capacity * sizeof(*ranges));

	if (!leaf)
		return NULL;
	*leaf = (struct leaf){ .references = 1, .count = count, .capacity = capacity };
	for (size_t slot = 0; slot < count; slot++) {
		leaf->ranges[slot] = ranges[slot];
		hold(ranges[slot].value);
	}
	return leaf;
}

/* Makes a leaf this map's own, with room for one more range unless it has LEAF_MAX. */
static struct leaf *own_leaf(struct range_map *map, size_t branch)
{
	struct leaf *old = map->index->branches[branch].leaf;

	if (old->references == 1 && (old->count < old->capacity || old->count == LEAF_MAX))
		return old;
	struct leaf *leaf = leaf_create(old->ranges, old->count);

	if (leaf) {
		map->index->branches[branch].leaf = leaf;
		leaf_drop(map->owner, old);
	}
	return leaf;
}

/* Brings a branch up to date with its leaf, and removes it if that is empty. */
static void settle_branch(struct range_index *index, size_t at)
{
	struct branch *branch = &index->branches[at];

	if (branch->leaf->count) {
		branch->end = branch->leaf->ranges[branch->leaf->count - 1].end;
		return;
	}
	free(branch->leaf);
	memmove(branch, branch + 1, (--index->count - at) * sizeof(*branch));
}

static void add_branch(struct range_index *index, size_t at, struct leaf *leaf)
{
	struct branch *branch = &index->branches[at];

	memmove(branch + 1, branch, (index->count++ - at) * sizeof(*branch));
	branch->leaf = leaf;
	settle_branch(index, at);
}

static bool split_leaf(struct range_map *map, size_t branch)
{
	struct leaf *lower = map->index->branches[branch].leaf;
	struct leaf *upper = leaf_create(lower->ranges + LEAF_MAX / 2, LEAF_MAX / 2);

	if (!upper)
		return false;
	while (lower->count > LEAF_MAX / 2)
		range_value_drop(map->owner, lower->ranges[--lower->count].value);
	settle_branch(map->index, branch);
	add_branch(map->index, branch + 1, upper);
	return true;
}

/* `range` overlaps nothing. */
static bool insert(struct range_map *map, struct range range)
{
	struct position at = {};

	if (!own_index(map))
		return false;
	struct range_index *index = map->index;

	if (!locate(index, range.start, &at)) {
		/* Appending starts a new leaf, so that ascending addresses leave full ones. */
		if (!index->count || index->branches[index->count - 1].leaf->count == LEAF_MAX) {
			struct leaf *first = leaf_create(&range, 1);

			if (!first)
				return false;
			add_branch(index, index->count, first);
			index->range_count++;
			return true;
		}
		at.branch = index->count - 1;
		at.slot = index->branches[at.branch].leaf->count;
	}
	struct leaf *leaf = own_leaf(map, at.branch);

	if (!leaf)
		return false;
	if (leaf->count == LEAF_MAX)
		return split_leaf(map, at.branch) && insert(map, range);
	memmove(leaf->ranges + at.slot + 1, leaf->ranges + at.slot,
		(leaf->count++ - at.slot) * sizeof(range));
	leaf->ranges[at.slot] = range;
	hold(range.value);
	index->range_count++;
	settle_branch(index, at.branch);
	return true;
}

bool range_map_erase(struct range_map *map, uint64_t start, uint64_t end)
{
	struct position at;

	while (range_map_first(map, start, end) && locate(map->index, start, &at)) {
		struct leaf *leaf = own_index(map) ? own_leaf(map, at.branch) : NULL;

		if (!leaf)
			return false;
		struct range *range = &leaf->ranges[at.slot];
		struct range old = *range;

		if (old.start < start) {
			range->end = start;
		} else if (old.end > end) {
			range->start = end;
		} else {
			memmove(range, range + 1, (--leaf->count - at.slot) * sizeof(*range));
			map->index->range_count--;
			range_value_drop(map->owner, old.value);
		}
		settle_branch(map->index, at.branch);
		if (old.start < start && old.end > end)
			return insert(map, (struct range){ end, old.end, old.value });
	}
	return true;
}

bool range_map_assign(struct range_map *map, uint64_t start, uint64_t end,
		      struct range_value *value)
{
	hold(value);
	bool is_done = start >= end || (range_map_erase(map, start, end) &&
					insert(map, (struct range){ start, end, value }));

	range_value_drop(map->owner, value);
	return is_done;
}
