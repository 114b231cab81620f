/*
 * A map from any 64-bit key to a number or a pointer. A zeroed map is empty. Inserting or removing
 * invalidates entry pointers, so do neither inside hash_map_for_each(); use hash_map_remove_if().
 */
#pragma once

#include "common/macros.h"

struct hash_entry {
	uint64_t key;
	union {
		uint64_t number;
		void *pointer;
	};
};

struct hash_map {
	struct hash_entry *entries;
	bool *used;
	size_t count;
	size_t capacity;
};

/* Frees the table, not what its pointers point at, and leaves the map empty. */
void hash_map_deinit(struct hash_map *map);
/* The same, after passing each pointer to free(). */
void hash_map_free_all(struct hash_map *map);

struct hash_entry *hash_map_find(const struct hash_map *map, uint64_t key);
/* The entry for `key`, added with a zero value if it was absent. NULL if memory ran out. */
struct hash_entry *hash_map_insert(struct hash_map *map, uint64_t key);
/* Returns the pointer that was stored, or NULL. */
void *hash_map_remove(struct hash_map *map, uint64_t key);
/* `should_remove` may free the value when it returns true. It may see a kept entry twice. */
void hash_map_remove_if(struct hash_map *map, bool (*should_remove)(struct hash_entry *, void *),
			void *context);

/* The pointer stored for `key`, or NULL. */
static inline void *hash_map_get(const struct hash_map *map, uint64_t key)
{
	struct hash_entry *entry = hash_map_find(map, key);

	return entry ? entry->pointer : NULL;
}

/* False if memory ran out. */
static inline bool hash_map_put(struct hash_map *map, uint64_t key, void *pointer)
{
	struct hash_entry *entry = hash_map_insert(map, key);

	if (entry)
		entry->pointer = pointer;
	return entry;
}

struct hash_entry *hash_map_next(const struct hash_map *map, const struct hash_entry *previous);

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define hash_map_for_each(entry, map)                                                              \
	for (struct hash_entry *entry = hash_map_next(map, NULL); entry;                           \
	     entry = hash_map_next(map, entry))
/* NOLINTEND(bugprone-macro-parentheses) */
