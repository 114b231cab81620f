/* A heap summed by type, alone or against an earlier one. */
#pragma once

#include "profile/heap/dominators.h"

struct heap_amount {
	uint64_t objects;
	uint64_t bytes;
	uint64_t retained; /* the bytes that its objects retain, each counted once */
};

struct heap_type {
	const char *name; /* a graph's */
	struct heap_amount now;
	struct heap_amount before;
};

/* A zeroed table is empty. */
struct heap_types {
	VECTOR(struct heap_type) rows; /* those with objects, in falling order of growth in bytes */
	struct heap_type total;
	uint64_t root_count; /* of the nodes that are no objects */
};

void heap_types_deinit(struct heap_types *types);
/* Everything counts as growth. */
struct error *heap_types_init(struct heap_types *types, const struct heap_graph *graph,
			      const struct heap_tree *dominators);
/* Fills in what each type had before. Borrows the names of those that have gone. */
struct error *heap_types_compare(struct heap_types *types, const struct heap_types *earlier);
