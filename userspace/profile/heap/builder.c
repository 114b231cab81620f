#include "profile/heap/builder.h"

#include <inttypes.h>

#include "common/buffer.h"
#include "common/hash.h"

#define NO_NODE UINT32_MAX
#define PREFETCH_DISTANCE 16

void heap_builder_deinit(struct heap_builder *builder)
{
	heap_graph_deinit(&builder->graph);
	hash_map_deinit(&builder->type_ids);
	vector_deinit(&builder->targets);
	vector_deinit(&builder->links);
	vector_deinit(&builder->roots);
	intern_table_deinit(&builder->root_names);
}

static uint32_t end_after(const struct heap_graph *graph, uint64_t reference_count)
{
	return min_u64(heap_first_edge(graph, graph->nodes.count) +
			       min_u64(reference_count, UINT32_MAX),
		       UINT32_MAX);
}

struct error *heap_builder_add_object(struct heap_builder *builder, uint64_t address, uint64_t type,
				      uint64_t size, uint64_t reference_count)
{
	const struct hash_entry *known = hash_map_insert(&builder->type_ids, type);

	TRY_ALLOC(known);
	/* Nothing is ever removed, so an entry keeps its place. */
	return heap_graph_add_node(
		&builder->graph, address,
		(struct heap_node){ size, known - builder->type_ids.entries,
				    end_after(&builder->graph, reference_count) });
}

struct error *heap_builder_add_part(struct heap_builder *builder, uint64_t address, uint64_t type,
				    uint64_t size, uint64_t reference_count)
{
	struct heap_graph *graph = &builder->graph;
	size_t count = graph->nodes.count;

	if (size || !count || graph->addresses.items[count - 1] != address)
		return heap_builder_add_object(builder, address, type, size, reference_count);
	graph->nodes.items[count - 1].end_of_edges = end_after(graph, reference_count);
	return NULL;
}

struct error *heap_builder_add_reference(struct heap_builder *builder, uint64_t target)
{
	if (builder->targets.count == HEAP_MAX_EDGES)
		return error_create("the heap is past the limit of %d references", HEAP_MAX_EDGES);
	TRY_ALLOC(vector_push(&builder->targets, target));
	return NULL;
}

struct error *heap_builder_add_link(struct heap_builder *builder, uint64_t from, uint64_t to)
{
	TRY_ALLOC(vector_push(&builder->links, (struct heap_link){ from, to }));
	return NULL;
}

struct error *heap_builder_add_root(struct heap_builder *builder, const char *group,
				    const char *static_field, uint64_t target)
{
	CLEANUP(buffer_deinit) struct buffer key = {};

	buffer_string(&key, group);
	if (static_field)
		buffer_printf(&key, HEAP_STATIC_PREFIX "%s]", static_field);
	uint32_t id = key.failed ? INTERN_FAILED : intern(&builder->root_names, key.data, key.size);

	TRY_ALLOC(id != INTERN_FAILED &&
		  vector_push(&builder->roots, (struct heap_link){ id, target }));
	return NULL;
}

/* Objects by address. A hash_map would take six times the memory. */
struct address_index {
	const uint64_t *addresses;
	uint32_t *slots; /* a node plus 1, or 0 */
	uint64_t mask;
};

static void index_deinit(struct address_index *index)
{
	free(index->slots);
}

static uint64_t first_slot(const struct address_index *index, uint64_t address)
{
	return hash_combine(address, 0) & index->mask;
}

static uint32_t *slot_of(const struct address_index *index, uint64_t address)
{
	uint64_t slot = first_slot(index, address);

	while (index->slots[slot] && index->addresses[index->slots[slot] - 1] != address)
		slot = (slot + 1) & index->mask;
	return &index->slots[slot];
}

static uint32_t node_at(const struct address_index *index, uint64_t address)
{
	return *slot_of(index, address) - 1;
}

static struct error *index_init(struct address_index *index, const u64_vector *addresses)
{
	*index = (struct address_index){ addresses->items, .mask = 1 };
	while (index->mask < addresses->count + addresses->count / 2)
		index->mask = 2 * index->mask + 1;
	TRY_ALLOC(index->slots = calloc(index->mask + 1, sizeof(*index->slots)));
	for (size_t node = 0; node < addresses->count; node++) {
		if (node + PREFETCH_DISTANCE < addresses->count)
			__builtin_prefetch(&index->slots[first_slot(
				index, addresses->items[node + PREFETCH_DISTANCE])]);
		*slot_of(index, addresses->items[node]) = node + 1;
	}
	return NULL;
}

static int compare_links(const void *left, const void *right)
{
	const struct heap_link *a = left;
	const struct heap_link *b = right;

	return compare_u64(a->from, b->from) ?: compare_u64(a->to, b->to);
}

/* Turns addresses into nodes. A root may point at no object: into a stack, or at frozen data. */
static void resolve_links(heap_link_vector *links, const struct address_index *index,
			  bool are_roots)
{
	size_t kept = 0;

	vector_for_each(link, links) {
		struct heap_link resolved = { are_roots ? link->from : node_at(index, link->from),
					      node_at(index, link->to) };

		if (resolved.from != NO_NODE && resolved.to != NO_NODE)
			links->items[kept++] = resolved;
	}
	links->count = kept;
	vector_sort(links, compare_links);
}

/* A reference may lead out of the heap too, as to one of .NET's frozen strings. */
static void resolve_references(struct heap_builder *builder, const struct address_index *index)
{
	struct heap_graph *graph = &builder->graph;
	const u64_vector *targets = &builder->targets;
	size_t next_link = 0;
	size_t next = 0;

	for (size_t node = 0; node < graph->nodes.count; node++) {
		for (; next < min_u64(graph->nodes.items[node].end_of_edges, targets->count);
		     next++) {
			if (next + PREFETCH_DISTANCE < targets->count)
				__builtin_prefetch(&index->slots[first_slot(
					index, targets->items[next + PREFETCH_DISTANCE])]);
			uint32_t target = targets->items[next]
						  ? node_at(index, targets->items[next])
						  : NO_NODE;

			if (target != NO_NODE)
				graph->edges.items[graph->edges.count++] = target;
		}
		for (; next_link < builder->links.count &&
		       builder->links.items[next_link].from == node;
		     next_link++)
			graph->edges.items[graph->edges.count++] =
				builder->links.items[next_link].to;
		graph->nodes.items[node].end_of_edges = graph->edges.count;
	}
}

static struct error *name_types(struct heap_builder *builder, const struct heap_type_namer *namer)
{
	struct heap_graph *graph = &builder->graph;

	hash_map_for_each(type, &builder->type_ids) {
		const char *name = namer->name(namer->context, type->key);
		char number[40];

		snprintf(number, sizeof(number), HEAP_UNNAMED_TYPE_PREFIX "%" PRIx64 "]",
			 type->key);
		type->number = intern_string(&graph->types, name ?: number);
		TRY_ALLOC(type->number != INTERN_FAILED);
	}
	vector_for_each(node, &graph->nodes)
		node->type = builder->type_ids.entries[node->type].number;
	return NULL;
}

/* Its edges are those that were added since the last node. */
static struct error *add_root_node(struct heap_graph *graph, const char *name, u32_vector *siblings)
{
	uint32_t type = intern_string(&graph->types, name);

	TRY_ALLOC(type != INTERN_FAILED && vector_push(siblings, graph->nodes.count));
	return heap_graph_add_node(graph, 0, (struct heap_node){ 0, type, graph->edges.count });
}

static struct error *add_edges(struct heap_graph *graph, const u32_vector *nodes)
{
	vector_for_each(node, nodes)
		TRY_ALLOC(vector_push(&graph->edges, *node));
	return NULL;
}

/* Adds a node for each named field of a group, and gathers all that the group points at. */
static struct error *add_members(struct heap_builder *builder, const char *group,
				 u32_vector *members)
{
	vector_for_each(root, &builder->roots) {
		const struct interned *key = &builder->root_names.values.items[root->from];
		bool is_field = key->size > strlen(group) + 1;

		if (strcmp(key->data, group) != 0)
			continue;
		TRY_ALLOC(vector_push(is_field ? &builder->graph.edges : members, root->to));
		if (is_field && (root + 1 == builder->roots.items + builder->roots.count ||
				 root[1].from != root->from))
			TRY(add_root_node(&builder->graph,
					  (const char *)key->data + strlen(group) + 1, members));
	}
	return NULL;
}

static struct error *add_roots(struct heap_builder *builder)
{
	CLEANUP(intern_table_deinit) struct intern_table groups = {};
	CLEANUP(vector_deinit) u32_vector group_nodes = {};
	struct heap_graph *graph = &builder->graph;

	vector_for_each(key, &builder->root_names.values)
		TRY_ALLOC(intern_copy(&groups, key->data));
	vector_for_each(group, &groups.values) {
		CLEANUP(vector_deinit) u32_vector members = {};

		TRY(add_members(builder, group->data, &members));
		TRY(add_edges(graph, &members));
		TRY(add_root_node(graph, group->data, &group_nodes));
	}
	TRY(add_edges(graph, &group_nodes));
	graph->root = graph->nodes.count;
	return add_root_node(graph, "[.NET Roots]", &group_nodes);
}

static struct error *connect(struct heap_builder *builder)
{
	CLEANUP(index_deinit) struct address_index index = {};
	struct heap_graph *graph = &builder->graph;
	uint64_t expected = heap_first_edge(graph, graph->nodes.count);

	if (expected != builder->targets.count)
		heap_graph_note_shortfall(
			graph, "its objects have %" PRIu64 " references, but it lists %zu",
			expected, builder->targets.count);
	TRY(index_init(&index, &graph->addresses));
	resolve_links(&builder->links, &index, false);
	resolve_links(&builder->roots, &index, true);
	TRY_ALLOC(vector_reserve(&graph->edges, builder->targets.count + builder->links.count + 1));
	resolve_references(builder, &index);
	vector_deinit(&builder->targets);
	return NULL;
}

struct error *heap_builder_finish(struct heap_builder *builder, const struct heap_type_namer *namer,
				  struct heap_graph *out)
{
	TRY(name_types(builder, namer));
	TRY(connect(builder));
	TRY(add_roots(builder));
	*out = builder->graph;
	builder->graph = (struct heap_graph){};
	heap_builder_deinit(builder);
	return NULL;
}
