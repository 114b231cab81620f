/* The writing side of the rule cache in bpf/abi/rule_cache.h. A zeroed store with a cache is empty.
 */
#pragma once

#include "bpf/abi/rule_cache.h"
#include "common/hash_map.h"
#include "common/intern.h"
#include "unwind/unwinder.h"

struct rule_store {
	struct rule_cache *cache;
	struct intern_table rules;
	struct hash_map runs; /* by content, so that processes share the rows of a library */
	uint64_t rows_written;
	uint32_t stamp;
	uint32_t victim;
};

void rule_store_deinit(struct rule_store *store);
/* Makes `rows`, of which there is at least one, those of the page that holds `address`. */
struct error *rule_store_install(struct rule_store *store, uint64_t address_space, uint64_t address,
				 const unwind_row_vector *rows);
/* Makes the run of another page that of this one too. */
void rule_store_link(struct rule_store *store, uint64_t address_space, uint64_t address,
		     uint64_t run);
/* Whether none of a run's rows has been overwritten. */
bool rule_store_is_whole(const struct rule_store *store, uint64_t run);
/* The run of the page that holds `address`, or 0. */
uint64_t rule_store_find(const struct rule_store *store, uint64_t address_space, uint64_t address);
/* Samples taken after this returns do not use the page's rules. Its run stays readable. */
void rule_store_evict(struct rule_store *store, uint64_t address_space, uint64_t address);
/* Whether the run has a rule for any offset from `first` to `last`. */
bool rule_store_covers(const struct rule_store *store, uint64_t run, uint32_t first, uint32_t last);
