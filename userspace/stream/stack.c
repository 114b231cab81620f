#include "stream/stack.h"

#include <string.h>

#define STACK_OVERHEAD 40 /* what the table spends on a stack, beside its site ids */

void stack_table_deinit(struct stack_table *table)
{
	intern_table_deinit(&table->stacks);
	table->size = 0;
}

void id_memo_deinit(struct id_memo *memo)
{
	for (size_t i = 0; i < MAX_SHARDS; i++)
		vector_deinit(&memo->shards[i].values);
}

uint32_t *shard_memo_extend(struct shard_memo *memo, uint32_t generation, uint32_t id)
{
	size_t count = generation == memo->generation ? memo->values.count : 0;

	if (!vector_reserve(&memo->values, id + (size_t)1))
		return NULL;
	memset(memo->values.items + count, 0, (id + 1 - count) * sizeof(uint32_t));
	memo->values.count = id + 1;
	memo->generation = generation;
	return &memo->values.items[id];
}

uint32_t *memo_for_stack(struct id_memo *memo, const struct stack *stack, uint32_t depth)
{
	struct stack_table *table = stack->table;

	if (table->site_generation != stack->sites->generation || table->size > table->budget) {
		stack_table_deinit(table);
		table->site_generation = stack->sites->generation;
		table->generation++;
	}
	size_t count = table->stacks.values.count;
	uint32_t id = intern(&table->stacks, stack->site_ids, depth * sizeof(uint32_t));

	if (id == count)
		table->size += depth * sizeof(uint32_t) + STACK_OVERHEAD;
	return id == INTERN_FAILED
		       ? NULL
		       : shard_memo_at(&memo->shards[stack->sites->shard], table->generation, id);
}
