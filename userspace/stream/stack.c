#include "stream/stack.h"

#include <string.h>

#define STACK_OVERHEAD 40 /* what the table spends on a stack, beside its site ids */

enum stack_flag {
	STACK_HAS_UNNAMED = 1 << 0,
	STACK_HAS_AMBIGUOUS = 1 << 1,
};

void stack_table_deinit(struct stack_table *table)
{
	intern_table_deinit(&table->stacks);
	vector_deinit(&table->flags);
	table->size = 0;
}

static uint8_t flags_of(const struct site_table *sites, const uint32_t *site_ids, size_t depth)
{
	uint8_t flags = depth ? 0 : STACK_HAS_UNNAMED;

	for (size_t i = 0; i < depth; i++) {
		const struct symbol *symbol = sites->sites[site_ids[i]].symbol;

		assert(site_ids[i] < sites->count);
		flags |= !symbol                ? STACK_HAS_UNNAMED
			 : symbol->is_ambiguous ? STACK_HAS_AMBIGUOUS
						: 0;
	}
	return flags;
}

bool stack_table_add(struct stack_table *table, const struct site_table *sites,
		     const uint32_t *site_ids, size_t depth, struct stack *out)
{
	if (table->site_generation != sites->generation || table->size > table->budget) {
		stack_table_deinit(table);
		table->site_generation = sites->generation;
		table->generation++;
	}
	if (!vector_reserve(&table->flags, table->flags.count + 1))
		return false;
	uint32_t id = intern(&table->stacks, site_ids, depth * sizeof(*site_ids));

	if (id == INTERN_FAILED)
		return false;
	if (id == table->flags.count) {
		table->flags.items[table->flags.count++] = flags_of(sites, site_ids, depth);
		table->size += depth * sizeof(*site_ids) + STACK_OVERHEAD;
	}
	*out = (struct stack){
		.site_ids = intern_get(&table->stacks, id),
		.sites = sites->sites,
		.id = id,
		.generation = table->generation,
		.site_generation = sites->generation,
		.is_named = !(table->flags.items[id] & STACK_HAS_UNNAMED),
		.is_ambiguous = table->flags.items[id] & STACK_HAS_AMBIGUOUS,
	};
	return true;
}

void id_memo_deinit(struct id_memo *memo)
{
	vector_deinit(&memo->values);
}

uint32_t *id_memo_extend(struct id_memo *memo, uint32_t generation, size_t id)
{
	size_t count = generation == memo->generation ? memo->values.count : 0;

	if (!vector_reserve(&memo->values, id + 1))
		return NULL;
	memset(memo->values.items + count, 0, (id + 1 - count) * sizeof(uint32_t));
	memo->values.count = id + 1;
	memo->generation = generation;
	return &memo->values.items[id];
}
