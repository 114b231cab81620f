/* Open addressing with linear probing. Removal shifts entries back, so there are no tombstones. */
#include "common/hash_map.h"

#include <stdlib.h>

#include "common/hash.h"

void hash_map_deinit(struct hash_map *map)
{
	free(map->entries);
	*map = (struct hash_map){};
}

void hash_map_free_all(struct hash_map *map)
{
	hash_map_for_each(entry, map)
		free(entry->pointer);
	hash_map_deinit(map);
}

static size_t home_slot(const struct hash_map *map, uint64_t key)
{
	return hash_combine(0, key) & (map->capacity - 1);
}

/* The slot that holds `key`, or the free one where it belongs. */
static size_t probe(const struct hash_map *map, uint64_t key)
{
	size_t slot = home_slot(map, key);

	while (map->used[slot] && map->entries[slot].key != key)
		slot = (slot + 1) & (map->capacity - 1);
	return slot;
}

struct hash_entry *hash_map_find(const struct hash_map *map, uint64_t key)
{
	if (!map->count)
		return NULL;
	size_t slot = probe(map, key);

	return map->used[slot] ? &map->entries[slot] : NULL;
}

static bool grow(struct hash_map *map)
{
	struct hash_map grown = { .count = map->count, .capacity = max_u64(8, map->capacity * 2) };

	grown.entries = calloc(grown.capacity, sizeof(*grown.entries) + sizeof(*grown.used));
	if (!grown.entries)
		return false;
	grown.used = (bool *)(grown.entries + grown.capacity);
	hash_map_for_each(entry, map) {
		size_t slot = probe(&grown, entry->key);

		grown.entries[slot] = *entry;
		grown.used[slot] = true;
	}
	free(map->entries);
	*map = grown;
	return true;
}

struct hash_entry *hash_map_insert(struct hash_map *map, uint64_t key)
{
	if (map->count * 4 >= map->capacity * 3 && !grow(map))
		return NULL;
	size_t slot = probe(map, key);

	if (!map->used[slot]) {
		map->entries[slot] = (struct hash_entry){ .key = key };
		map->used[slot] = true;
		map->count++;
	}
	return &map->entries[slot];
}

static void remove_slot(struct hash_map *map, size_t hole)
{
	size_t mask = map->capacity - 1;

	for (size_t slot = (hole + 1) & mask; map->used[slot]; slot = (slot + 1) & mask) {
		size_t displacement = (slot - home_slot(map, map->entries[slot].key)) & mask;

		if (displacement >= ((slot - hole) & mask)) {
			map->entries[hole] = map->entries[slot];
			hole = slot;
		}
	}
	map->used[hole] = false;
	map->count--;
}

void *hash_map_remove(struct hash_map *map, uint64_t key)
{
	struct hash_entry *entry = hash_map_find(map, key);

	if (!entry)
		return NULL;
	void *pointer = entry->pointer;

	remove_slot(map, entry - map->entries);
	return pointer;
}

void hash_map_remove_if(struct hash_map *map, bool (*should_remove)(struct hash_entry *, void *),
			void *context)
{
	for (size_t slot = 0; slot < map->capacity; slot++) {
		while (map->used[slot] && should_remove(&map->entries[slot], context))
			remove_slot(map, slot);
	}
}

struct hash_entry *hash_map_next(const struct hash_map *map, const struct hash_entry *previous)
{
	for (size_t slot = previous ? previous - map->entries + 1 : 0; slot < map->capacity;
	     slot++) {
		if (map->used[slot])
			return &map->entries[slot];
	}
	return NULL;
}
