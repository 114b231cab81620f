/* The unwinder's state: a fixed-size cache of rules by address, in front of their sources. */
#pragma once

#include "unwind/rules.h"
#include "unwind/unwinder.h"

#define RULE_CACHE_BITS 14

struct cached_rule {
	uint64_t scope; /* a state of a process, or a module; 0 when the entry is free */
	uint64_t address;
	struct unwind_rule rule;
};

struct unwinder {
	struct symbolizer *symbolizer;
	const struct architecture *architecture; /* NULL if it is not one that can be unwound */
	struct span_list scratch;
	struct cached_rule cache[1 << RULE_CACHE_BITS];
};

/* Marks a rule of kind NONE, in user space only, whose address holds no code at all. */
#define UNWIND_NOT_CODE (1 << 15)

static inline struct cached_rule *rule_cache_slot(struct unwinder *unwinder, uint64_t scope,
						  uint64_t address)
{
	uint64_t hash = (address + (scope << 24)) * 0x9e3779b97f4a7c15;

	return &unwinder->cache[hash >> (64 - RULE_CACHE_BITS)];
}

struct unwind_rule unwinder_find_rule(struct unwinder *unwinder, const struct target *target,
				      const struct unwind_state *state);

/* The rule for a frame. `generation` is the symbolizer's for the target. */
static inline struct unwind_rule unwinder_frame_rule(struct unwinder *unwinder,
						     const struct target *target,
						     uint64_t generation,
						     const struct unwind_state *state)
{
	uint64_t address = unwind_lookup_address(state);
	struct cached_rule *slot = rule_cache_slot(unwinder, generation, address);

	if (slot->scope != generation || slot->address != address || !generation)
		*slot = (struct cached_rule){ generation, address,
					      unwinder_find_rule(unwinder, target, state) };
	return slot->rule;
}
