/* The code that a runtime has announced in one process: a range_map whose values are methods. */
#pragma once

#include "common/error.h"
#include "common/range_map.h"
#include "symbolizer/symbolizer.h"

/* What the tables of all processes share. */
struct code_store {
	struct range_owner owner;
	const struct logger *logger;
	size_t memory;
	size_t budget;
	bool has_overflowed;
	/*
	 * Machine code goes in a ring, so the newest is kept: that is what may soon be
	 * unreadable.
	 */
	uint8_t *ring;
	size_t ring_size;
	uint64_t ring_head;
	VECTOR(struct method *) retired; /* frames may still point into these */
};

/* The full form of a method, made when it is first looked up. Most never are. */
struct method_view {
	uint64_t module_id;
	bool is_ambiguous;
	struct symbol symbol;
	struct loaded_code code;
};

void code_store_init(struct code_store *store, const struct logger *logger, size_t ring_size,
		     size_t budget);
void code_store_deinit(struct code_store *store);
/* Frees retired methods. */
void code_store_collect(struct code_store *store);

/*
 * `blank_since` is the last time that the table lost code, before which a late name
 * cannot reach.
 */
struct error *code_table_load(struct range_map *table, uint64_t time, uint64_t blank_since,
			      const struct code_info *code);
/* Retires the methods that start in the range, and were there by `time`. True if there were any. */
bool code_table_unload(struct range_map *table, uint64_t time, uint64_t start, uint64_t end);
/* Erases methods that code_table_find() has never given, up to `size` bytes. Says how many. */
size_t code_table_erase_unseen(struct range_map *table, size_t size);
/*
 * The lowest method that overlaps the range and was there at `time`. A view belongs to one module,
 * and a new one takes its symbol's id from `last_id`.
 */
struct method_view *code_table_find(struct range_map *table, uint64_t time, uint64_t start,
				    uint64_t end, uint64_t module_id, uint64_t *last_id);
