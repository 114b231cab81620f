/*
 * A tree of objects, summed by the types on the way to each from the root. Steps that repeat lead
 * back to their first round, so that a list of a million nodes is one step and not a million.
 */
#pragma once

#include "profile/heap/dominators.h"

#define HEAP_MAX_PATHS 1000000
#define HEAP_MAX_PATH_LENGTH 256

struct heap_path {
	const char *name; /* of its last step; the graph's */
	uint32_t parent;  /* the path that is one step shorter */
	uint32_t length;  /* 0 for the first path, which is the root's */
	uint64_t objects; /* that it ends at */
	uint64_t bytes;
};

typedef VECTOR(struct heap_path) heap_path_vector;

/* The objects past the limits above end at this one. */
#define HEAP_OVERFLOW_PATH 1

struct error *heap_paths_of_tree(heap_path_vector *paths, const struct heap_graph *graph,
				 const struct heap_tree *tree);
/*
 * Each node's parent is the next on a shortest way to a root. A way from a static field wins over
 * any other, as that is what a leak hangs from. It leaves out what no root reaches.
 */
struct error *heap_tree_of_shortest_paths(struct heap_tree *tree, const struct heap_graph *graph);
