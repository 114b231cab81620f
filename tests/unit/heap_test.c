#include "bpf/abi/byte_sampler.h"
#include "common/hash.h"
#include "profile/heap/paths.h"
#include "profile/heap/types.h"
#include "stream/counter.h"
#include "tests/unit/unit.h"

#define NODES 40
#define TYPES 4

static void add_node(struct heap_graph *graph, uint32_t type, const uint32_t *targets, size_t count)
{
	for (size_t i = 0; i < count; i++)
		REQUIRE(vector_push(&graph->edges, targets[i]));
	REQUIRE_OK(heap_graph_add_node(
		graph, graph->nodes.count,
		(struct heap_node){ graph->nodes.count, type, graph->edges.count }));
}

static void add_types(struct heap_graph *graph)
{
	for (int type = 0; type < TYPES; type++)
		intern_string(&graph->types, (char[]){ (char)('a' + type), 0 });
}

static void make_random(struct heap_graph *graph, uint64_t seed)
{
	add_types(graph);
	for (uint32_t node = 0; node < NODES; node++) {
		uint32_t targets[3];

		for (size_t i = 0; i < ARRAY_SIZE(targets); i++)
			targets[i] = hash_unseeded(seed << 16, node * 8 + i) % NODES;
		add_node(graph, hash_unseeded(seed << 16, node * 8 + 6) % TYPES, targets,
			 node ? hash_unseeded(seed << 16, node * 8 + 7) % 4 : 3);
	}
}

/* A bit for each node that is reached without passing through `removed`. */
static uint64_t reach(const struct heap_graph *graph, uint32_t node, uint32_t removed,
		      uint64_t seen)
{
	if (node == removed || seen >> node & 1)
		return seen;
	seen |= UINT64_C(1) << node;
	for (uint32_t edge = heap_first_edge(graph, node);
	     edge < graph->nodes.items[node].end_of_edges; edge++)
		seen = reach(graph, graph->edges.items[edge], removed, seen);
	return seen;
}

TEST(a_node_dominates_what_would_be_unreachable_without_it)
{
	for (uint64_t seed = 1; seed <= 500; seed++) {
		CLEANUP(heap_graph_deinit) struct heap_graph graph = {};
		CLEANUP(heap_tree_deinit) struct heap_tree tree = {};
		uint64_t dominated[NODES] = {};

		make_random(&graph, seed);
		REQUIRE_OK(heap_tree_of_dominators(&tree, &graph));
		REQUIRE(tree.count == NODES);
		for (uint32_t place = NODES; --place;) {
			REQUIRE(tree.parents[place] < place);
			dominated[tree.nodes[place]] |= UINT64_C(1) << tree.nodes[place];
			dominated[tree.nodes[tree.parents[place]]] |= dominated[tree.nodes[place]];
		}
		uint64_t reachable = reach(&graph, 0, NODES, 0);

		for (uint32_t node = 1; node < NODES; node++)
			CU_ASSERT_EQUAL(dominated[node] & reachable,
					reachable & ~reach(&graph, 0, node, 0));
	}
}

TEST(a_type_retains_each_byte_once)
{
	for (uint64_t seed = 1; seed <= 200; seed++) {
		CLEANUP(heap_graph_deinit) struct heap_graph graph = {};
		CLEANUP(heap_tree_deinit) struct heap_tree tree = {};
		CLEANUP(heap_types_deinit) struct heap_types types = {};
		uint64_t retained[TYPES] = {};

		make_random(&graph, seed);
		REQUIRE_OK(heap_tree_of_dominators(&tree, &graph));
		REQUIRE_OK(heap_types_init(&types, &graph, &tree));
		for (uint32_t place = 1; place < NODES; place++) {
			unsigned int holders = 1U << graph.nodes.items[0].type;

			for (uint32_t above = place; above; above = tree.parents[above])
				holders |= 1U << graph.nodes.items[tree.nodes[above]].type;
			for (int type = 0; type < TYPES; type++)
				retained[type] += holders >> type & 1 ? tree.nodes[place] : 0;
		}
		vector_for_each(row, &types.rows)
			CU_ASSERT_EQUAL(row->now.retained, retained[row->name[0] - 'a']);
	}
}

TEST(a_long_list_is_one_step_of_a_path)
{
	CLEANUP(heap_graph_deinit) struct heap_graph graph = {};
	CLEANUP(heap_tree_deinit) struct heap_tree tree = {};
	CLEANUP(vector_deinit) heap_path_vector paths = {};
	const uint32_t length = 300000;

	add_types(&graph);
	for (uint32_t node = 0; node <= length; node++)
		add_node(&graph, node ? 1 + node % 2 : 0,
			 (uint32_t[]){ node < length ? node + 1 : 1, node - 1 }, node > 1 ? 2 : 1);
	REQUIRE_OK(heap_tree_of_dominators(&tree, &graph));
	REQUIRE_OK(heap_paths_of_tree(&paths, &graph, &tree));
	/* The two types make one whole turn before they are seen to repeat. */
	REQUIRE(paths.count == 5);
	CU_ASSERT_EQUAL(paths.items[2].objects + paths.items[4].objects, length / 2);
	CU_ASSERT_EQUAL(paths.items[3].objects, length / 2);
	CU_ASSERT_EQUAL(paths.items[3].parent, 2);
}

static bool is_near(uint64_t value, uint64_t expected, double share)
{
	return (double)(max_u64(value, expected) - min_u64(value, expected)) <=
	       share * (double)expected;
}

TEST(a_rhythm_that_matches_the_period_does_not_bias_the_samples)
{
	struct byte_sampler sampler = {};
	uint64_t weights[4] = {};

	for (int i = 0; i < 400000; i++)
		weights[i % 4] += byte_sampler_weigh(&sampler, 1024, 1024, 4096, 1);
	for (int site = 0; site < 4; site++)
		CU_ASSERT(is_near(weights[site], 102400000, 0.02));
}

TEST(threads_that_allocate_less_than_a_period_are_sampled_in_proportion)
{
	uint64_t bytes = 0;
	uint64_t objects = 0;

	for (uint64_t thread = 1; thread <= 200000; thread++) {
		uint64_t weight =
			byte_sampler_weigh(&(struct byte_sampler){}, 700, 700, 1000, thread);

		bytes += weight;
		objects += weight ? allocation_objects(weight, 700, thread) : 0;
	}
	CU_ASSERT(is_near(bytes, 140000000, 0.01));
	CU_ASSERT(is_near(objects, 200000, 0.01));
}
