/* The code that a runtime has announced in one process. */
#pragma once

#include "symbolizer/code.h"
#include "symbolizer/space/code_store.h"

struct method;

void code_store_init(struct code_store *store, const struct logger *logger, size_t ring_size,
		     size_t budget);
void code_store_deinit(struct code_store *store);

void code_table_clear(struct code_table *table);
/* The two share their methods, until either changes. */
struct code_table code_table_copy(const struct code_table *table);

/* Roughly how many methods it has. 0 only if it has none. */
static inline size_t code_table_count(const struct code_table *table)
{
	return range_map_count(&table->ranges) + table->packed_count;
}

/* `id` becomes its symbol's. Late code is taken to have been there since `lost_time`, not before.
 */
struct error *code_table_load(struct code_table *table, uint64_t time, uint64_t lost_time,
			      const struct code_info *code, uint64_t id);
/* Retires the methods that start in the range, and were there by `time`. True if there were any. */
bool code_table_unload(struct code_table *table, uint64_t time, uint64_t start, uint64_t end);
/* Erases methods that no sample has met, up to `size` bytes. Says how many. */
size_t code_table_erase_unseen(struct code_table *table, size_t size);
/* The lowest piece of a method that overlaps the range and was there at `time`, or NULL. */
struct method *code_table_find(struct code_table *table, uint64_t time, uint64_t start,
			       uint64_t end, struct range *piece);

/* What these return holds until code is next loaded, unloaded or erased. */

uint64_t method_id(const struct method *method);
bool method_is_ambiguous(const struct method *method);
struct loaded_code method_code(const struct code_store *store, struct method *method);
/* Also notes that a sample has met the method. */
struct symbol method_use_symbol(struct method *method);
