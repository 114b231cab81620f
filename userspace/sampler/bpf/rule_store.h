/* The writing side of bpf/abi/rule_cache.h. Zero a store, and set `cache`. Any thread may use it.
 */
#pragma once

#include "bpf/abi/rule_cache.h"
#include "common/hash_map.h"
#include "common/intern.h"
#include "common/thread.h"
#include "unwind/unwinder.h"

struct rule_store {
	struct rule_cache *cache;
	pthread_mutex_t lock; /* for writing the cache, and for the rest */
	struct intern_table rules;
	struct hash_map runs; /* by a hash of the rows: a run that may already hold the same */
	u64_vector words;
	uint64_t rows_written;
	uint32_t stamp;
	uint32_t victim;
};

void rule_store_deinit(struct rule_store *store);
/*
 * The run that holds `rows`, which pages with the same rows share. It adds at most `room` rules to
 * the table, and takes those off it. 0 if there are no rows, or they do not fit.
 */
uint64_t rule_store_add(struct rule_store *store, const unwind_row_vector *rows, uint32_t *room);
/* Makes `run` that of the page that holds `address`. */
void rule_store_link(struct rule_store *store, uint64_t address_space, uint64_t address,
		     uint64_t run);
/* Whether none of a run's rows has been overwritten. */
bool rule_store_is_whole(const struct rule_store *store, uint64_t run);
/* Samples taken after this returns do not use the page's rules. Its run stays readable. */
void rule_store_evict(struct rule_store *store, uint64_t address_space, uint64_t address);
/* Whether the run has a rule for any offset from `first` to `last`. */
bool rule_store_covers(struct rule_store *store, uint64_t run, uint32_t first, uint32_t last);
/* Empties the table of rules. No run from before may be linked, now or later. */
void rule_store_forget_rules(struct rule_store *store);
bool rule_store_is_full(struct rule_store *store);
