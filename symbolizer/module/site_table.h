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

/* It has no module, symbol or offset. Stands for "not found", and for "out of memory". */
#define NO_SITE 0

struct site_table {
	struct site *sites; /* by id; they never move */
	uint32_t count;
	uint32_t capacity;
	uint32_t generation;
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

/* The slot that holds the place, or the free one where it belongs. */
static inline uint32_t *site_table_slot(const struct site_table *table, uint64_t scope,
					uint64_t offset)
{
	for (uint64_t index = hash_combine(scope << 32, offset);; index++) {
		uint32_t *slot = &table->slots[index & table->slot_mask];
		const struct site *site = &table->sites[*slot];

		if ((site->offset == offset && site->scope == scope) || *slot == NO_SITE)
			return slot;
	}
}

static inline uint32_t site_table_find(const struct site_table *table, uint64_t scope,
				       uint64_t offset)
{
	return *site_table_slot(table, scope, offset);
}
