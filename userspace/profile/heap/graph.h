/*
 * A snapshot of a managed heap: objects, their references, and the roots that keep them alive. The
 * roots are nodes too, in a small tree under `root`, with names in brackets and with no size or
 * address. Names come from a target or a file, so escape them. A zeroed graph is empty.
 */
#pragma once

#include "common/error.h"
#include "common/intern.h"

#define HEAP_MAX_NODES 500000000
#define HEAP_MAX_EDGES 2000000000
#define HEAP_MAX_OBJECT_SIZE (UINT64_C(1) << 34)

/* How the names of some roots start. The first two are as .NET's own tools spell them. */
#define HEAP_STATICS "[static vars]"
#define HEAP_STATIC_PREFIX "[static var "
/* A root with this and the shortfall as its name, so that no viewer takes the graph for whole. */
#define HEAP_SHORTFALL_PREFIX "[incomplete: "
#define HEAP_UNNAMED_TYPE_PREFIX "[type 0x"

struct heap_node {
	uint64_t size;
	uint32_t type;
	uint32_t end_of_edges; /* its own start where those of the node before end */
};

struct heap_graph {
	VECTOR(struct heap_node) nodes;
	u64_vector addresses; /* for each node */
	u32_vector edges;
	uint32_t root;
	struct intern_table types; /* their names */

	char shortfall[256]; /* why it is not the whole heap, or empty */
	char process[64];    /* this and the rest are empty or 0 if unknown */
	int pid;
	uint64_t wall_time;
	uint64_t pause; /* how long the program was stopped for it */
};

void heap_graph_deinit(struct heap_graph *graph);
/* Keeps the first that it is given. */
void heap_graph_note_shortfall(struct heap_graph *graph, const char *format, ...) printf_like(2);
/* Appends a node whose edges are the last `edges`, up to `end_of_edges`. Fails past the limits. */
struct error *heap_graph_add_node(struct heap_graph *graph, uint64_t address,
				  struct heap_node node);
/*
 * .NET keeps static fields in arrays that are roots too, so that no field would retain anything.
 * This removes those arrays' references to what the fields hold.
 */
struct error *heap_graph_credit_statics(struct heap_graph *graph);

static inline uint32_t heap_first_edge(const struct heap_graph *graph, uint32_t node)
{
	return node ? graph->nodes.items[node - 1].end_of_edges : 0;
}

static inline const char *heap_type_name(const struct heap_graph *graph, uint32_t type)
{
	return intern_get(&graph->types, type);
}

static inline bool heap_node_is_object(const struct heap_graph *graph, uint32_t node)
{
	return graph->nodes.items[node].size || graph->addresses.items[node];
}
