#include "profile/heap/paths.h"

#include "common/hash_map.h"

#define MAX_APPEARANCES 4 /* of a type in a path, as a tree's branches need not repeat exactly */

/* Whether the steps after `earlier`, up to `from`, are the same as those that led to it. */
static bool repeats(const struct heap_path *paths, uint32_t earlier, uint32_t from)
{
	for (uint32_t before = paths[earlier].parent; from != earlier;
	     from = paths[from].parent, before = paths[before].parent) {
		if (paths[from].name != paths[before].name)
			return false;
	}
	return true;
}

static uint32_t find_step(heap_path_vector *paths, uint32_t from, const char *name)
{
	struct heap_path step = { name, from, paths->items[from].length + 1 };
	uint32_t latest = 0;
	int appearances = 0;

	if (from == HEAP_OVERFLOW_PATH)
		return from;
	for (uint32_t earlier = from; earlier; earlier = paths->items[earlier].parent) {
		if (paths->items[earlier].name != name)
			continue;
		if (repeats(paths->items, earlier, from))
			return earlier;
		latest = latest ?: earlier;
		appearances++;
	}
	if (appearances == MAX_APPEARANCES)
		return latest;
	return step.length <= HEAP_MAX_PATH_LENGTH && paths->count < HEAP_MAX_PATHS &&
			       vector_push(paths, step)
		       ? paths->count - 1
		       : HEAP_OVERFLOW_PATH;
}

struct error *heap_paths_of_tree(heap_path_vector *paths, const struct heap_graph *graph,
				 const struct heap_tree *tree)
{
	CLEANUP(hash_map_deinit) struct hash_map steps = {}; /* a path and a type -> a path */
	cleanup_free uint32_t *path_of_place = calloc(tree->count, sizeof(*path_of_place));

	TRY_ALLOC(path_of_place && vector_push(paths, (struct heap_path){ "" }) &&
		  vector_push(paths, (struct heap_path){ "[too many or too long paths]", 0, 1 }));
	for (uint32_t place = 1; place < tree->count; place++) {
		const struct heap_node *node = &graph->nodes.items[tree->nodes[place]];
		uint64_t from = path_of_place[tree->parents[place]];
		struct hash_entry *step = hash_map_insert(&steps, from << 32 | node->type);

		TRY_ALLOC(step);
		if (!step->number)
			step->number = find_step(paths, from, heap_type_name(graph, node->type));
		path_of_place[place] = step->number;
		paths->items[step->number].objects +=
			heap_node_is_object(graph, tree->nodes[place]);
		paths->items[step->number].bytes += node->size;
	}
	return NULL;
}

static void add_children(struct heap_tree *tree, const struct heap_graph *graph, bool *is_seen,
			 uint32_t place, const char *only_name)
{
	uint32_t node = tree->nodes[place];

	for (uint32_t edge = heap_first_edge(graph, node);
	     edge < graph->nodes.items[node].end_of_edges; edge++) {
		uint32_t child = graph->edges.items[edge];

		if (is_seen[child] ||
		    (only_name &&
		     strcmp(heap_type_name(graph, graph->nodes.items[child].type), only_name) != 0))
			continue;
		is_seen[child] = true;
		tree->nodes[tree->count] = child;
		tree->parents[tree->count++] = place;
	}
}

struct error *heap_tree_of_shortest_paths(struct heap_tree *tree, const struct heap_graph *graph)
{
	static const char *const first_steps[] = { HEAP_STATICS, NULL };
	size_t count = graph->nodes.count;
	cleanup_free bool *is_seen = calloc(count, sizeof(*is_seen));
	uint32_t place = 1;

	*tree = (struct heap_tree){ calloc(count, sizeof(uint32_t)),
				    calloc(count, sizeof(uint32_t)), 1 };
	TRY_ALLOC(is_seen && tree->nodes && tree->parents);
	tree->nodes[0] = graph->root;
	is_seen[graph->root] = true;
	for (size_t i = 0; i < ARRAY_SIZE(first_steps); i++) {
		add_children(tree, graph, is_seen, 0, first_steps[i]);
		for (; place < tree->count; place++)
			add_children(tree, graph, is_seen, place, NULL);
	}
	return NULL;
}
