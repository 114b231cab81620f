/*
 * Gives each place in the code a small id, which all processes share. A site never changes, and the
 * table owns copies of its module and symbol, so other threads may read sites whatever the
 * symbolizer loads or drops meanwhile.
 *
 * A place is an offset in a scope: one state of a module's names, or one JIT method. A module whose
 * names change takes a new scope, so nothing here is ever invalidated. A full table is emptied,
 * which starts a new generation of ids.
 */
#pragma once

#include "common/hash.h"
#include "common/hash_map.h"
#include "symbolizer/code.h"
#include "symbolizer/options.h"

/* It has no module, symbol or offset. Stands for "not found", and for "out of memory". */
#define NO_SITE 0

struct site_table {
	struct site *sites; /* by id; they never move */
	uint32_t count;
	uint32_t capacity;
	uint32_t generation;
	uint32_t shard; /* as in symbolizer_options */
	uint32_t slot_mask;
	uint32_t *slots;        /* ids, by the hash of scope and offset */
	struct hash_map copies; /* modules by their scope, and symbols by their id */
	size_t copied_size;
};

/* False if memory ran out. */
bool site_table_init(struct site_table *table, uint32_t capacity);
void site_table_deinit(struct site_table *table);

/* Empties the table if it takes more than `budget` bytes, or has no room for `count` more sites. */
void site_table_reserve(struct site_table *table, size_t count, size_t budget);
/* Finds or adds a site. Its module is copied as it was when `module_scope` was first given. */
uint32_t site_table_add(struct site_table *table, const struct site *site, uint64_t module_scope);

static inline uint64_t site_hash(uint64_t scope, uint64_t offset)
{
	return hash_combine(scope << 32, offset);
}

static inline bool site_is_at(const struct site *site, uint64_t scope, uint64_t offset)
{
	return site->offset == offset && site->scope == scope;
}

/* The slot that holds the place, or the free one where it belongs. */
static inline uint32_t *site_table_slot(const struct site_table *table, uint64_t scope,
					uint64_t offset)
{
	for (uint64_t index = site_hash(scope, offset);; index++) {
		uint32_t *slot = &table->slots[index & table->slot_mask];

		if (site_is_at(&table->sites[*slot], scope, offset) || *slot == NO_SITE)
			return slot;
	}
}

/*
 * The site that is most likely at the place, for site_table_find() to check. It does not branch, so
 * the cache misses of several calls overlap.
 */
static inline uint32_t site_table_guess(const struct site_table *table, uint64_t scope,
					uint64_t offset)
{
	uint32_t id = table->slots[site_hash(scope, offset) & table->slot_mask];

	__builtin_prefetch(&table->sites[id]);
	return id;
}

static inline uint32_t site_table_find(const struct site_table *table, uint64_t scope,
				       uint64_t offset, uint32_t guess)
{
	return site_is_at(&table->sites[guess], scope, offset) && guess != NO_SITE
		       ? guess
		       : *site_table_slot(table, scope, offset);
}
