/* Rules for ranges of code, in the form that every source of rules produces. */
#pragma once

#include "bpf/abi/unwind_rule.h"
#include "common/vector.h"

struct span {
	uint64_t start;
	uint64_t end;
	struct unwind_rule rule;
};

typedef VECTOR(struct span) span_vector;

/* Collects the rules from `start` to `end`. Spans stay sorted, disjoint and merged. */
struct span_list {
	uint64_t start;
	uint64_t end;
	span_vector spans;
	uint64_t focus; /* if not 0, costly rules are wanted only for the code at this address */
	bool failed;    /* memory or time ran out */
};

/* Whether rules for this range are worth analysing code for. */
static inline bool span_list_needs(const struct span_list *list, uint64_t start, uint64_t end)
{
	return !list->focus || (list->focus >= start && list->focus < end);
}

void span_list_deinit(struct span_list *list);
/* Empties the list, and keeps its storage. */
void span_list_reset(struct span_list *list, uint64_t start, uint64_t end);
/* Adds the part of a span that is in range and above all earlier ones. */
void span_list_add(struct span_list *list, uint64_t start, uint64_t end, struct unwind_rule rule);
/* Adds what `spans` say about `start` to `end`, given that they count from `origin`. */
void span_list_copy(struct span_list *list, const span_vector *spans, uint64_t origin,
		    uint64_t start, uint64_t end);
/* A copy of the spans in one block, for free(). NULL if memory ran out, now or before. */
span_vector *span_list_freeze(const struct span_list *list);
