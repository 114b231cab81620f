#include "profile/heap/graph.h"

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
