/* A heap snapshot in any format, through its analysis and into a .gcdump that reads the same. */
#include "session/heap.h"
#include "formats/gcdump/writer.h"
#include "profile/heap/types.h"
#include "tests/fuzz/support.h"

static struct error *read_bytes(const uint8_t *data, size_t size, struct heap_graph *graph)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fuzz_file(data, size));
	return heap_read(path, 0, NULL, graph);
}

static void check_copy(const struct heap_graph *graph)
{
	CLEANUP(heap_graph_deinit) struct heap_graph copy = {};
	cleanup_free char *bytes = NULL;
	size_t size;
	FILE *out = open_memstream(&bytes, &size);
	OWNED(error) error = gcdump_write(graph, out);

	fclose(out);
	if (error)
		return;
	fuzz_require(read_bytes((uint8_t *)bytes, size, &copy));
	assert(copy.nodes.count - graph->nodes.count == copy.edges.count - graph->edges.count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(heap_graph_deinit) struct heap_graph graph = {};
	CLEANUP(heap_tree_deinit) struct heap_tree dominators = {};
	CLEANUP(heap_tree_deinit) struct heap_tree shortest = {};
	CLEANUP(heap_types_deinit) struct heap_types types = {};
	CLEANUP(vector_deinit) heap_path_vector paths = {};
	OWNED(error) error = read_bytes(data, size, &graph);
	OWNED(profile) profile = NULL;

	if (error)
		return 0;
	check_copy(&graph);
	fuzz_require(heap_graph_credit_statics(&graph));
	fuzz_require(heap_tree_of_dominators(&dominators, &graph));
	fuzz_require(heap_tree_of_shortest_paths(&shortest, &graph));
	fuzz_require(heap_types_init(&types, &graph, &dominators));
	vector_for_each(row, &types.rows)
		assert(row->now.bytes <= row->now.retained &&
		       row->now.retained <= types.total.now.bytes);
	fuzz_require(heap_paths_of_tree(&paths, &graph, &dominators));
	fuzz_require(profile_create(&(struct profile_options){}, &profile));
	fuzz_require(heap_fill_profile(&graph, &paths, profile));
	fuzz_reached();
	return 0;
}
