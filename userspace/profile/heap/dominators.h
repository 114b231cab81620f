/*
 * Who keeps whom alive. A node dominates another if every path from the root to that one passes
 * through it, and it retains all that it dominates. What no root reaches hangs from the root.
 */
#pragma once

#include "profile/heap/graph.h"

/* A tree over all of a graph's nodes. Each has a place, after that of its parent. The root's is 0.
 */
struct heap_tree {
	uint32_t *nodes;   /* by place */
	uint32_t *parents; /* places, by place */
	size_t count;
};

void heap_tree_deinit(struct heap_tree *tree);
/* Each node's parent is its immediate dominator. The time is near to linear for any graph. */
struct error *heap_tree_of_dominators(struct heap_tree *tree, const struct heap_graph *graph);
