/*
 * Remembers the places in JIT code that had no name, so that a late name finds those that it covers
 * without looking at the rest. Sites are numbered from 0. A zeroed index is empty.
 */
#pragma once

#include "common/hash_map.h"
#include "common/intern.h"
#include "symbolizer/code.h"

#define NO_SITE INTERN_FAILED

struct site_index {
	struct intern_table sites;
	struct hash_map chunks; /* a run of offsets in a module -> its newest site + 1 */
	VECTOR(uint32_t) older; /* for each site, the one before it in its chunk */
};

void site_index_deinit(struct site_index *index);
/* The number of the frame's site, or NO_SITE if it has none. */
uint32_t site_index_find(const struct site_index *index, const struct frame *frame);
/* The same, but adds the site. NO_SITE if memory ran out. */
uint32_t site_index_add(struct site_index *index, const struct frame *frame);
/* Calls `visit` once for each site inside the symbol. */
void site_index_visit(const struct site_index *index, const struct module *module,
		      const struct symbol *symbol, void (*visit)(void *context, uint32_t site),
		      void *context);

static inline size_t site_index_size(const struct site_index *index)
{
	return index->older.count;
}
