/*
 * The entries lie in one array, and an index with linear probing leads to them. Removal shifts
 * slots back, so there are no tombstones.
 */
#include "common/hash_map.h"

#include <stdlib.h>

#include "common/hash.h"

struct byte_key {
	uint64_t hash;
	size_t size;
	uint8_t bytes[];
};

/* What to look for: `number`, or else `bytes`. */
struct query {
	uint64_t hash;
	uint64_t number;
	const void *bytes;
	size_t size;
};

static struct query number_query(uint64_t key)
{
	return (struct query){ .hash = hash_combine(0, key), .number = key };
}

static struct query bytes_query(const void *key, size_t size)
{
	return (struct query){ .hash = hash_bytes(key, size), .bytes = key, .size = size };
}

void hash_map_deinit(struct hash_map *map)
{
	for (size_t i = 0; map->has_byte_keys && i < map->count; i++)
		free(map->entries[i].byte_key);
	free(map->entries);
	*map = (struct hash_map){};
}

void hash_map_free_all(struct hash_map *map)
{
	hash_map_for_each(entry, map)
		free(entry->pointer);
	hash_map_deinit(map);
}

static uint64_t hash_of(const struct hash_map *map, size_t index)
{
	const struct hash_entry *entry = &map->entries[index];

	return map->has_byte_keys ? entry->byte_key->hash : hash_combine(0, entry->key);
}

/* The first slot from the home of entry `index` on that holds `content`. */
static size_t slot_with(const struct hash_map *map, size_t index, uint32_t content)
{
	size_t slot = hash_of(map, index) & (map->capacity - 1);

	while (map->slots[slot] != content)
		slot = (slot + 1) & (map->capacity - 1);
	return slot;
}

static inline struct hash_entry *find(const struct hash_map *map, struct query query)
{
	assert(!map->count || map->has_byte_keys == !!query.bytes);
	for (size_t slot = query.hash; map->count && map->slots[slot &= map->capacity - 1];
	     slot++) {
		struct hash_entry *entry = &map->entries[map->slots[slot] - 1];

		if (query.bytes ? entry->byte_key->size == query.size &&
					  !memcmp(entry->byte_key->bytes, query.bytes, query.size)
				: entry->key == query.number)
			return entry;
	}
	return NULL;
}

struct hash_entry *hash_map_find(const struct hash_map *map, uint64_t key)
{
	return find(map, number_query(key));
}

struct hash_entry *hash_map_find_bytes(const struct hash_map *map, const void *key, size_t size)
{
	return find(map, bytes_query(key, size));
}

/* Keeps the index at most half full. */
static bool make_room(struct hash_map *map)
{
	if (map->count < map->capacity / 2)
		return true;
	size_t capacity = max_u64(8, map->capacity * 2);
	size_t size = capacity / 2 * sizeof(*map->entries) + capacity * sizeof(*map->slots);
	struct hash_entry *entries = capacity <= UINT32_MAX ? realloc(map->entries, size) : NULL;

	if (!entries)
		return false;
	map->entries = entries;
	map->slots = memset(entries + capacity / 2, 0, capacity * sizeof(*map->slots));
	map->capacity = capacity;
	for (size_t index = 0; index < map->count; index++)
		map->slots[slot_with(map, index, 0)] = index + 1;
	return true;
}

static struct hash_entry *append(struct hash_map *map, struct hash_entry entry)
{
	map->entries[map->count] = entry;
	map->slots[slot_with(map, map->count, 0)] = map->count + 1;
	return &map->entries[map->count++];
}

struct hash_entry *hash_map_insert(struct hash_map *map, uint64_t key)
{
	struct hash_entry *entry = hash_map_find(map, key);

	return entry || !make_room(map) ? entry : append(map, (struct hash_entry){ .key = key });
}

struct hash_entry *hash_map_insert_bytes(struct hash_map *map, const void *key, size_t size)
{
	struct query query = bytes_query(key, size);
	struct hash_entry *entry = find(map, query);

	if (entry || !make_room(map))
		return entry;
	struct byte_key *copy = malloc(sizeof(*copy) + size);

	if (!copy)
		return NULL;
	*copy = (struct byte_key){ query.hash, size };
	memcpy(copy->bytes, key, size);
	map->has_byte_keys = true;
	return append(map, (struct hash_entry){ .byte_key = copy });
}

void *hash_map_remove_entry(struct hash_map *map, struct hash_entry *entry)
{
	if (!entry)
		return NULL;
	void *pointer = entry->pointer;
	size_t index = entry - map->entries;
	size_t mask = map->capacity - 1;
	size_t hole = slot_with(map, index, index + 1);

	for (size_t slot = (hole + 1) & mask; map->slots[slot]; slot = (slot + 1) & mask) {
		size_t displacement = (slot - hash_of(map, map->slots[slot] - 1)) & mask;

		if (displacement >= ((slot - hole) & mask)) {
			map->slots[hole] = map->slots[slot];
			hole = slot;
		}
	}
	map->slots[hole] = 0;
	if (map->has_byte_keys)
		free(entry->byte_key);
	if (index < --map->count) {
		*entry = map->entries[map->count];
		map->slots[slot_with(map, index, map->count + 1)] = index + 1;
	}
	return pointer;
}

void hash_map_remove_if(struct hash_map *map, bool (*should_remove)(struct hash_entry *, void *),
			void *context)
{
	for (size_t index = 0; index < map->count; index++) {
		while (index < map->count && should_remove(&map->entries[index], context))
			hash_map_remove_entry(map, &map->entries[index]);
	}
}
