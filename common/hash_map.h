/*
 * A map from keys to a number or a pointer. One map's keys are either all 64-bit numbers or all
 * byte strings, which it copies and compares in full. A zeroed map is empty.
 *
 * The order of the entries depends only on the calls that were made, never on the hash seed.
 * Inserting or removing invalidates entry pointers, so do neither inside hash_map_for_each().
 */
#pragma once

#include "common/macros.h"

struct hash_entry {
	union {
		uint64_t key;
		struct byte_key *byte_key; /* private */
	};
	union {
		uint64_t number;
		void *pointer;
	};
};

struct hash_map {
	struct hash_entry *entries;
	uint32_t *slots; /* an entry's index + 1, or 0 when free */
	size_t count;
	size_t capacity; /* of `slots` */
	bool has_byte_keys;
};

/* Frees the table, not what its pointers point at, and leaves the map empty. */
void hash_map_deinit(struct hash_map *map);
/* The same, after passing each pointer to free(). */
void hash_map_free_all(struct hash_map *map);

struct hash_entry *hash_map_find(const struct hash_map *map, uint64_t key);
/* The entry for `key`, added with a zero value if it was absent. NULL if memory ran out. */
struct hash_entry *hash_map_insert(struct hash_map *map, uint64_t key);
/* The same two for byte keys. Zero the padding of a struct that serves as one. */
struct hash_entry *hash_map_find_bytes(const struct hash_map *map, const void *key, size_t size);
struct hash_entry *hash_map_insert_bytes(struct hash_map *map, const void *key, size_t size);
/* Returns the pointer that was stored, or NULL if `entry` is NULL. */
void *hash_map_remove_entry(struct hash_map *map, struct hash_entry *entry);
/* `should_remove` may free the value when it returns true. */
void hash_map_remove_if(struct hash_map *map, bool (*should_remove)(struct hash_entry *, void *),
			void *context);

static inline void *hash_map_remove(struct hash_map *map, uint64_t key)
{
	return hash_map_remove_entry(map, hash_map_find(map, key));
}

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

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define hash_map_for_each(entry, map)                                                              \
	for (struct hash_entry *entry = (map)->entries;                                            \
	     entry && entry < (map)->entries + (map)->count; entry++)
/* NOLINTEND(bugprone-macro-parentheses) */
