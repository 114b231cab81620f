/*
 * Stacks of sites. A sink does the work for a site or a stack once, and keeps the result in a memo
 * under its id. Ids count from 0, and start again in a new generation when their table is full.
 * Each shard of a stream has tables of its own.
 */
#pragma once

#include "common/intern.h"
#include "symbolizer/module/site_table.h"

/* Gives each distinct list of sites an id. Zero it, then set `budget`. */
struct stack_table {
	size_t budget; /* in bytes */
	size_t size;
	uint32_t generation;
	uint32_t site_generation;
	struct intern_table stacks;
};

void stack_table_deinit(struct stack_table *table);

struct stack {
	const uint32_t *site_ids; /* leaf first */
	const struct site_table *sites;
	struct stack_table *table;
	bool is_named; /* it has sites, and each has a symbol */
};

static inline const struct site *stack_site(const struct stack *stack, uint32_t index)
{
	return &stack->sites->sites[stack->site_ids[index]];
}

struct shard_memo {
	VECTOR(uint32_t) values;
	uint32_t generation;
};

/* A number for each id of one generation, 0 at first. A zeroed memo is empty. */
struct id_memo {
	struct shard_memo shards[MAX_SHARDS];
};

/* Call it between streams too, since each counts its generations from the start. */
void id_memo_deinit(struct id_memo *memo);
uint32_t *shard_memo_extend(struct shard_memo *memo, uint32_t generation, uint32_t id);

/* These give the memo's number, which holds until the next call, or NULL if memory ran out. */

static inline uint32_t *shard_memo_at(struct shard_memo *memo, uint32_t generation, uint32_t id)
{
	return generation == memo->generation && id < memo->values.count
		       ? &memo->values.items[id]
		       : shard_memo_extend(memo, generation, id);
}

static inline uint32_t *memo_for_site(struct id_memo *memo, const struct stack *stack,
				      uint32_t index)
{
	return shard_memo_at(&memo->shards[stack->sites->shard], stack->sites->generation,
			     stack->site_ids[index]);
}

/*
 * For the stack's first `depth` sites. A stack enters the table only here, so a recorder, which
 * needs no more than its sites, does not pay for its id.
 */
uint32_t *memo_for_stack(struct id_memo *memo, const struct stack *stack, uint32_t depth);
