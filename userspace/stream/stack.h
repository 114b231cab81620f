/*
 * Stacks of sites, each stored once under a small id. A sink does the work for a stack or a site
 * once, and keeps the result in a `struct id_memo`.
 */
#pragma once

#include "common/intern.h"
#include "symbolizer/module/site_table.h"

/* Ids count from 0, and start again when their capped table is emptied, in a new generation. */
struct stack {
	const uint32_t *site_ids; /* leaf first */
	const struct site *sites; /* by id */
	uint32_t id;
	uint32_t generation;
	uint32_t site_generation;
	bool is_named;     /* every site has a symbol */
	bool is_ambiguous; /* some symbol is */
};

static inline const struct site *stack_site(const struct stack *stack, uint32_t index)
{
	return &stack->sites[stack->site_ids[index]];
}

/* Zero it, then set `budget`. */
struct stack_table {
	size_t budget; /* in bytes */
	size_t size;
	uint32_t generation;
	uint32_t site_generation;
	struct intern_table stacks;
	VECTOR(uint8_t) flags; /* for each stack */
};

void stack_table_deinit(struct stack_table *table);
/* Finds or adds the stack, which holds until the next call. False if memory ran out. */
bool stack_table_add(struct stack_table *table, const struct site_table *sites,
		     const uint32_t *site_ids, size_t depth, struct stack *out);

/* A number for each id of one generation, 0 at first. A zeroed memo is empty. */
struct id_memo {
	VECTOR(uint32_t) values;
	uint32_t generation;
};

/* Call it between streams too, since each counts its generations from the start. */
void id_memo_deinit(struct id_memo *memo);
uint32_t *id_memo_extend(struct id_memo *memo, uint32_t generation, size_t id);

/* The id's number, which holds until the next call. NULL if memory ran out. */
static inline uint32_t *id_memo_at(struct id_memo *memo, uint32_t generation, size_t id)
{
	return generation == memo->generation && id < memo->values.count
		       ? &memo->values.items[id]
		       : id_memo_extend(memo, generation, id);
}
