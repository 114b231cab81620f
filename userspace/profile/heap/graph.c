#include "profile/heap/graph.h"

#include "common/text.h"

void heap_graph_deinit(struct heap_graph *graph)
{
	vector_deinit(&graph->nodes);
	vector_deinit(&graph->addresses);
	vector_deinit(&graph->edges);
	intern_table_deinit(&graph->types);
	*graph = (struct heap_graph){};
}

void heap_graph_note_shortfall(struct heap_graph *graph, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	if (!*graph->shortfall)
		vsnprintf(graph->shortfall, sizeof(graph->shortfall), format, arguments);
	va_end(arguments);
}

struct error *heap_graph_add_node(struct heap_graph *graph, uint64_t address, struct heap_node node)
{
	if (graph->nodes.count == HEAP_MAX_NODES || node.end_of_edges > HEAP_MAX_EDGES)
		return error_create("the heap is past the limit of %d objects and %d references",
				    HEAP_MAX_NODES, HEAP_MAX_EDGES);
	if (node.size > HEAP_MAX_OBJECT_SIZE)
		return error_create(
			"an object claims to be over 16 GiB, so the snapshot is damaged");
	TRY_ALLOC(vector_reserve(&graph->addresses, graph->nodes.count + 1) &&
		  vector_push(&graph->nodes, node) && vector_push(&graph->addresses, address));
	return NULL;
}

enum holder {
	HELD_BY_STATIC = 1 << 0,
	HELD_BY_OTHER_ROOT = 1 << 1,
};

struct error *heap_graph_credit_statics(struct heap_graph *graph)
{
	static const char array_name[] = "System.Object[]";
	uint32_t array_type = intern_find(&graph->types, array_name, strlen(array_name));
	cleanup_free uint8_t *holders = calloc(graph->nodes.count, sizeof(*holders));
	uint32_t *edges = graph->edges.items;

	TRY_ALLOC(holders);
	for (uint32_t node = 0; node < graph->nodes.count; node++) {
		const struct heap_node *root = &graph->nodes.items[node];

		if (heap_node_is_object(graph, node))
			continue;
		bool is_static =
			text_starts_with(heap_type_name(graph, root->type), HEAP_STATIC_PREFIX);

		for (uint32_t edge = heap_first_edge(graph, node); edge < root->end_of_edges;
		     edge++)
			holders[edges[edge]] |= is_static ? HELD_BY_STATIC : HELD_BY_OTHER_ROOT;
	}
	for (uint32_t node = 0; node < graph->nodes.count; node++) {
		const struct heap_node *array = &graph->nodes.items[node];

		if (array->type != array_type || holders[node] != HELD_BY_OTHER_ROOT)
			continue;
		for (uint32_t edge = heap_first_edge(graph, node); edge < array->end_of_edges;
		     edge++)
			edges[edge] = holders[edges[edge]] & HELD_BY_STATIC ? node : edges[edge];
	}
	return NULL;
}
