#include "profile/heap/types.h"

void heap_types_deinit(struct heap_types *types)
{
	vector_deinit(&types->rows);
}

static int compare_rows(const void *left, const void *right)
{
	const struct heap_type *a = left;
	const struct heap_type *b = right;

	return compare_u64(b->now.bytes + a->before.bytes, a->now.bytes + b->before.bytes)
		       ?: strcmp(a->name, b->name);
}

/*
 * An object that one of its own type dominates is counted already. In preorder, what a node
 * dominates is the run of nodes after it, so each type needs only the end of its last run.
 */
static struct error *add_retained(struct heap_type *rows, const struct heap_graph *graph,
				  const struct heap_tree *tree)
{
	cleanup_free uint64_t *retained = calloc(tree->count, sizeof(*retained));
	cleanup_free uint32_t *descendants = calloc(tree->count, sizeof(*descendants));
	cleanup_free uint32_t *next_free = calloc(tree->count, sizeof(*next_free));
	cleanup_free uint32_t *preorder = calloc(tree->count, sizeof(*preorder));
	cleanup_free uint32_t *run_ends = calloc(graph->types.values.count + 1, sizeof(*run_ends));

	TRY_ALLOC(retained && descendants && next_free && preorder && run_ends);
	for (uint32_t place = tree->count; place--;) {
		retained[place] += graph->nodes.items[tree->nodes[place]].size;
		retained[tree->parents[place]] += place ? retained[place] : 0;
		descendants[tree->parents[place]] += place ? descendants[place] + 1 : 0;
	}
	for (uint32_t place = 0; place < tree->count; place++) {
		uint32_t position = next_free[tree->parents[place]];

		next_free[tree->parents[place]] += descendants[place] + 1;
		next_free[place] = position + 1;
		preorder[position] = place;
	}
	for (uint32_t position = 0; position < tree->count; position++) {
		uint32_t place = preorder[position];
		uint32_t type = graph->nodes.items[tree->nodes[place]].type;

		if (position < run_ends[type])
			continue;
		rows[type].now.retained += retained[place];
		run_ends[type] = position + descendants[place] + 1;
	}
	return NULL;
}

struct error *heap_types_init(struct heap_types *types, const struct heap_graph *graph,
			      const struct heap_tree *dominators)
{
	size_t kept = 0;

	for (uint32_t type = 0; type < graph->types.values.count; type++)
		TRY_ALLOC(vector_push(&types->rows,
				      (struct heap_type){ heap_type_name(graph, type) }));
	assert(types->rows.items); /* the root has a type */
	for (uint32_t node = 0; node < graph->nodes.count; node++) {
		struct heap_amount *amount = &types->rows.items[graph->nodes.items[node].type].now;

		amount->objects += heap_node_is_object(graph, node);
		amount->bytes += graph->nodes.items[node].size;
	}
	TRY(add_retained(types->rows.items, graph, dominators));
	vector_for_each(row, &types->rows) {
		types->total.now.objects += row->now.objects;
		types->total.now.bytes += row->now.bytes;
		if (row->now.objects)
			types->rows.items[kept++] = *row;
	}
	types->rows.count = kept;
	types->total.now.retained = types->total.now.bytes;
	types->root_count = graph->nodes.count - types->total.now.objects;
	vector_sort(&types->rows, compare_rows);
	return NULL;
}

struct error *heap_types_compare(struct heap_types *types, const struct heap_types *earlier)
{
	CLEANUP(intern_table_deinit) struct intern_table names = {};

	/* No two rows have the same name, so ids and rows stay in step. */
	vector_for_each(row, &types->rows)
		TRY_ALLOC(intern_copy(&names, row->name));
	vector_for_each(old, &earlier->rows) {
		uint32_t id = intern_string(&names, old->name);

		TRY_ALLOC(id != INTERN_FAILED &&
			  (id < types->rows.count ||
			   vector_push(&types->rows, (struct heap_type){ old->name })));
		types->rows.items[id].before = old->now;
	}
	types->total.before = earlier->total.now;
	vector_sort(&types->rows, compare_rows);
	return NULL;
}
