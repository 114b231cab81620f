#include "symbolizer/module/site_table.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_SLOT_COUNT 1024
#define SLOTS_PER_SITE 4 /* at least, since each collision costs a mispredicted branch */

static bool resize_slots(struct site_table *table, size_t count)
{
	uint32_t *slots = calloc(count, sizeof(*slots));

	if (!slots)
		return false;
	free(table->slots);
	table->slots = slots;
	table->slot_mask = count - 1;
	for (uint32_t id = NO_SITE + 1; id < table->count; id++)
		*site_table_slot(table, table->sites[id].scope, table->sites[id].offset) = id;
	return true;
}

bool site_table_init(struct site_table *table, uint32_t capacity)
{
	/* The pages of sites that are not yet in use take no memory. */
	*table = (struct site_table){ .sites = malloc(capacity * sizeof(struct site)),
				      .count = NO_SITE + 1,
				      .capacity = capacity,
				      .generation = 1 };
	if (!table->sites)
		return false;
	table->sites[NO_SITE] = (struct site){};
	return resize_slots(table, FIRST_SLOT_COUNT);
}

void site_table_deinit(struct site_table *table)
{
	hash_map_free_all(&table->copies);
	free(table->slots);
	free(table->sites);
	*table = (struct site_table){};
}

void site_table_reserve(struct site_table *table, size_t count, size_t budget)
{
	size_t size = table->count * (sizeof(struct site) + 2 * SLOTS_PER_SITE * sizeof(uint32_t));

	if (table->count + count <= table->capacity && size + table->copied_size <= budget)
		return;
	hash_map_free_all(&table->copies);
	memset(table->slots, 0, (table->slot_mask + (size_t)1) * sizeof(uint32_t));
	table->copied_size = 0;
	table->count = NO_SITE + 1;
	table->generation++;
}

/* Room for the copy that `key` stands for. NULL if memory ran out. */
static void *add_copy(struct site_table *table, uint64_t key, size_t size)
{
	void *copy = malloc(size);

	if (!copy || !hash_map_put(&table->copies, key, copy)) {
		free(copy);
		return NULL;
	}
	table->copied_size += size + 3 * sizeof(struct hash_entry);
	return copy;
}

static const struct module *keep_module(struct site_table *table, const struct module *module,
					uint64_t scope)
{
	struct module *copy = hash_map_get(&table->copies, scope);

	if (copy)
		return copy;
	size_t path_size = strlen(module->path) + 1;

	copy = add_copy(table, scope, sizeof(*copy) + path_size);
	if (copy) {
		*copy = *module;
		copy->path = memcpy(copy + 1, module->path, path_size);
	}
	return copy;
}

static const struct symbol *keep_symbol(struct site_table *table, const struct symbol *symbol)
{
	struct symbol *copy = hash_map_get(&table->copies, symbol->id);

	if (copy)
		return copy;
	copy = add_copy(table, symbol->id, symbol_size(symbol));
	return copy ? symbol_copy(copy, symbol) : NULL;
}

uint32_t site_table_add(struct site_table *table, const struct site *site, uint64_t module_scope)
{
	if (table->count > table->slot_mask / SLOTS_PER_SITE &&
	    !resize_slots(table, 2 * (table->slot_mask + (size_t)1)))
		return NO_SITE;
	uint32_t *slot = site_table_slot(table, site->scope, site->offset);

	if (*slot != NO_SITE || table->count == table->capacity)
		return *slot;
	struct site *copy = &table->sites[table->count];

	*copy = *site;
	if ((site->module && !(copy->module = keep_module(table, site->module, module_scope))) ||
	    (site->symbol && !(copy->symbol = keep_symbol(table, site->symbol))))
		return NO_SITE;
	return *slot = table->count++;
}
