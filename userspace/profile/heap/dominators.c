/*
 * Lengauer and Tarjan, "A fast algorithm for finding dominators in a flowgraph", in its simple
 * form. Nothing recurses, since a linked list is as deep as it is long. All arrays but `places` are
 * indexed by place, which is the order of a depth-first search.
 */
#include "profile/heap/dominators.h"

#define UNSEEN UINT32_MAX

struct search {
	const struct heap_graph *graph;
	struct heap_tree *tree;
	uint32_t *places;    /* by node */
	uint32_t *ancestors; /* at first the parents in the search */
	uint32_t *referrer_ends;
	uint32_t *referrers;
	uint32_t *semidominators;
	uint32_t *lowest; /* of the places up to the ancestor, that with the lowest semidominator */
	/* Until a place is done, the first that has it as its semidominator. Then the next such. */
	uint32_t *buckets;
	u32_vector path;
};

void heap_tree_deinit(struct heap_tree *tree)
{
	free(take(tree->nodes));
	free(take(tree->parents));
}

static void search_deinit(struct search *search)
{
	free(search->places);
	free(search->ancestors);
	free(search->referrer_ends);
	free(search->referrers);
	free(search->semidominators);
	free(search->lowest);
	free(search->buckets);
	vector_deinit(&search->path);
}

static uint32_t *new_array(size_t count)
{
	return calloc(count + 1, sizeof(uint32_t));
}

static uint32_t visit(struct search *search, uint32_t node, uint32_t parent)
{
	uint32_t place = search->tree->count++;

	search->places[node] = place;
	search->tree->nodes[place] = node;
	search->ancestors[place] = parent;
	search->lowest[place] = heap_first_edge(search->graph, node);
	return place;
}

/* For now, `lowest` holds the next edge to follow from each place. */
static void search_from(struct search *search, uint32_t start)
{
	const struct heap_graph *graph = search->graph;
	uint32_t first = visit(search, start, 0);

	for (uint32_t place = first;;) {
		uint32_t *next = &search->lowest[place];

		if (*next < graph->nodes.items[search->tree->nodes[place]].end_of_edges) {
			uint32_t target = graph->edges.items[(*next)++];

			if (search->places[target] == UNSEEN)
				place = visit(search, target, place);
		} else if (place == first) {
			return;
		} else {
			place = search->ancestors[place];
		}
	}
}

/* What is unreachable must not take anything from the nodes that the roots do reach. */
static void list_referrers(struct search *search, uint32_t reachable_count)
{
	const struct heap_graph *graph = search->graph;
	uint32_t *ends = search->referrer_ends;
	uint32_t total = 0;

	vector_for_each(target, &graph->edges)
		ends[search->places[*target]]++;
	for (size_t place = 0; place < graph->nodes.count; place++) {
		total += ends[place];
		ends[place] = total - ends[place];
	}
	for (uint32_t node = 0, edge = 0; node < graph->nodes.count; node++) {
		for (uint32_t from = search->places[node];
		     edge < graph->nodes.items[node].end_of_edges; edge++) {
			uint32_t to = search->places[graph->edges.items[edge]];

			search->referrers[ends[to]++] =
				from >= reachable_count && to < reachable_count ? to : from;
		}
	}
}

/* Of the places from `start` up that are past `present`, that with the lowest semidominator. */
static uint32_t evaluate(struct search *search, uint32_t start, uint32_t present)
{
	uint32_t *ancestors = search->ancestors;
	uint32_t *path = search->path.items;
	size_t length = 0;

	if (start <= present)
		return start;
	for (uint32_t place = start; ancestors[place] > present; place = ancestors[place])
		path[length++] = place;
	while (length--) {
		uint32_t place = path[length];
		uint32_t above = search->lowest[ancestors[place]];

		if (search->semidominators[above] < search->semidominators[search->lowest[place]])
			search->lowest[place] = above;
		ancestors[place] = ancestors[ancestors[place]];
	}
	return search->lowest[start];
}

static void find_dominators(struct search *search)
{
	uint32_t *semidominators = search->semidominators;
	uint32_t *dominators = search->tree->parents;
	uint32_t *buckets = search->buckets;
	uint32_t count = search->tree->count;

	for (uint32_t place = 0; place < count; place++)
		semidominators[place] = search->lowest[place] = place;
	for (uint32_t place = count; --place;) {
		uint32_t semidominator = search->ancestors[place];

		for (uint32_t member = buckets[place]; member; member = buckets[member]) {
			uint32_t lowest = evaluate(search, member, place);

			dominators[member] = semidominators[lowest] < place ? lowest : place;
		}
		for (uint32_t i = search->referrer_ends[place - 1];
		     i < search->referrer_ends[place]; i++)
			semidominator = min_u64(
				semidominator,
				semidominators[evaluate(search, search->referrers[i], place)]);
		semidominators[place] = semidominator;
		/* Those of the root's bucket keep the 0 that they start with. */
		buckets[place] = buckets[semidominator];
		buckets[semidominator] = place;
	}
	for (uint32_t place = 1; place < count; place++) {
		if (dominators[place] != semidominators[place])
			dominators[place] = dominators[dominators[place]];
	}
}

struct error *heap_tree_of_dominators(struct heap_tree *tree, const struct heap_graph *graph)
{
	CLEANUP(search_deinit) struct search search = { graph, tree };
	size_t count = graph->nodes.count;

	*tree = (struct heap_tree){ new_array(count) };
	search.places = new_array(count);
	search.ancestors = new_array(count);
	search.lowest = new_array(count);
	search.referrer_ends = new_array(count);
	search.referrers = new_array(graph->edges.count);
	TRY_ALLOC(tree->nodes && search.places && search.ancestors && search.lowest &&
		  search.referrer_ends && search.referrers);
	memset(search.places, 0xff, count * sizeof(*search.places));
	search_from(&search, graph->root);

	uint32_t reachable_count = tree->count;

	for (uint32_t node = 0; node < count; node++) {
		if (search.places[node] == UNSEEN)
			search_from(&search, node);
	}
	list_referrers(&search, reachable_count);
	free(take(search.places));
	tree->parents = new_array(count);
	search.semidominators = new_array(count);
	search.buckets = new_array(count);
	TRY_ALLOC(tree->parents && search.semidominators && search.buckets &&
		  vector_reserve(&search.path, count));
	find_dominators(&search);
	return NULL;
}
