#include "formats/gcdump/writer.h"

#include "common/text.h"
#include "formats/gcdump/format.h"

#define FLUSH_SIZE (1 << 20)

struct writer {
	const struct heap_graph *graph;
	FILE *out;
	struct buffer bytes;
	uint64_t flushed_size;
	int32_t *usual_sizes; /* by type */
	bool has_shortfall;   /* so one more node and one more type, after the graph's */
};

static void writer_deinit(struct writer *writer)
{
	buffer_deinit(&writer->bytes);
	free(writer->usual_sizes);
}

static uint64_t position_of(const struct writer *writer)
{
	return writer->flushed_size + writer->bytes.size;
}

/* Without `out`, it only measures. */
static void flush(struct writer *writer, size_t least)
{
	if (writer->bytes.size < least || writer->bytes.failed)
		return;
	if (writer->out)
		fwrite(writer->bytes.data, 1, writer->bytes.size, writer->out);
	writer->flushed_size += writer->bytes.size;
	writer->bytes.size = 0;
}

/* `text` may be NULL. */
static void add_string(struct buffer *out, const char *text)
{
	CLEANUP(buffer_deinit) struct buffer units = {};

	text_append_utf16(&units, text ?: "");
	buffer_u32(out, text ? units.size / sizeof(uint16_t) : UINT32_MAX);
	for (struct cursor rest = cursor_over(units.data, units.size); cursor_remaining(&rest);)
		text_append_utf8(out, cursor_u16(&rest));
	out->failed |= units.failed;
}

static void begin_object(struct buffer *out, const char *type, uint32_t version,
			 uint32_t oldest_reader)
{
	buffer_append(out, (uint8_t[]){ GCDUMP_BEGIN, GCDUMP_BEGIN, GCDUMP_NULL }, 3);
	buffer_u32(out, version);
	buffer_u32(out, oldest_reader);
	add_string(out, type);
	buffer_u8(out, GCDUMP_END);
}

/* Signed, in groups of 7 bits with the highest first. */
static void add_number(struct buffer *out, int64_t value)
{
	int shift = 0;

	while (value >> shift < -0x40 || value >> shift >= 0x40)
		shift += 7;
	for (; shift >= 0; shift -= 7)
		buffer_u8(out, (value >> shift & 0x7f) | (shift ? 0x80 : 0));
}

/* The file's first type is a reserved one. */
static void add_node(struct writer *writer, uint32_t index)
{
	const struct heap_graph *graph = writer->graph;
	struct buffer *out = &writer->bytes;

	if (index == graph->nodes.count) {
		add_number(out, 2 * ((int64_t)graph->types.values.count + 1));
		add_number(out, 0);
		return;
	}
	const struct heap_node *node = &graph->nodes.items[index];
	bool has_size = (int64_t)node->size != writer->usual_sizes[node->type];
	bool has_shortfall = writer->has_shortfall && index == graph->root;
	uint32_t first = heap_first_edge(graph, index);

	add_number(out, 2 * ((int64_t)node->type + 1) + has_size);
	if (has_size)
		add_number(out, (int64_t)node->size);
	add_number(out, node->end_of_edges - first + has_shortfall);
	for (uint32_t edge = first; edge < node->end_of_edges; edge++) {
		add_number(out, (int64_t)graph->edges.items[edge] - index);
		flush(writer, FLUSH_SIZE);
	}
	if (has_shortfall)
		add_number(out, (int64_t)graph->nodes.count - index);
}

static void add_type(struct writer *writer, const char *name, int32_t usual_size)
{
	add_string(&writer->bytes, name);
	buffer_u32(&writer->bytes, usual_size);
	add_string(&writer->bytes, NULL); /* its module */
	flush(writer, FLUSH_SIZE);
}

static void add_types(struct writer *writer)
{
	const struct heap_graph *graph = writer->graph;
	char shortfall[sizeof(graph->shortfall) + sizeof(HEAP_SHORTFALL_PREFIX "]")];

	buffer_u32(&writer->bytes, graph->types.values.count + 1 + writer->has_shortfall);
	add_type(writer, "UNDEFINED", 0);
	for (uint32_t type = 0; type < graph->types.values.count; type++)
		add_type(writer, heap_type_name(graph, type), writer->usual_sizes[type]);
	snprintf(shortfall, sizeof(shortfall), HEAP_SHORTFALL_PREFIX "%s]", graph->shortfall);
	if (writer->has_shortfall)
		add_type(writer, shortfall, 0);
}

/* Where each node starts comes before the nodes, so they are encoded twice and never held. */
static void add_nodes(struct writer *writer)
{
	const struct heap_graph *graph = writer->graph;
	struct writer measurer = { graph, NULL, {}, 0, writer->usual_sizes, writer->has_shortfall };
	uint32_t count = graph->nodes.count + writer->has_shortfall;

	buffer_u32(&writer->bytes, count);
	for (uint32_t node = 0; node < count; node++) {
		buffer_u32(&writer->bytes, position_of(&measurer));
		add_node(&measurer, node);
		flush(&measurer, FLUSH_SIZE);
		flush(writer, FLUSH_SIZE);
	}
	buffer_u32(&writer->bytes, position_of(&measurer));
	writer->bytes.failed |= measurer.bytes.failed;
	buffer_deinit(&measurer.bytes);
	for (uint32_t node = 0; node < count; node++) {
		add_node(writer, node);
		flush(writer, FLUSH_SIZE);
	}
	buffer_u32(&writer->bytes, count);
	for (uint32_t node = 0; node < count; node++) {
		buffer_u64(&writer->bytes,
			   node < graph->nodes.count ? graph->addresses.items[node] : 0);
		flush(writer, FLUSH_SIZE);
	}
}

static void add_details(struct writer *writer)
{
	const struct heap_graph *graph = writer->graph;
	struct buffer *out = &writer->bytes;
	float multipliers[] = { 1, 1 }; /* it is no sample of a larger heap */

	buffer_u8(out, true); /* 64 bits */
	buffer_append(out, multipliers, sizeof(multipliers));
	buffer_append(out, (uint8_t[]){ GCDUMP_NULL, GCDUMP_NULL },
		      2);      /* facts about the segments */
	add_string(out, NULL); /* a log */
	buffer_u64(out, graph->wall_time ? graph->wall_time / GCDUMP_TICK + GCDUMP_TICKS_BEFORE_1970
					 : 0);
	add_string(out, NULL); /* the machine */
	add_string(out, *graph->process ? graph->process : NULL);
	buffer_u32(out, graph->pid);
	buffer_u64(out, 0); /* committed memory */
	buffer_u64(out, 0); /* resident memory */
	buffer_u32(out, 0); /* multipliers for each type */
}

/* An absent object that a reader can step over, the tool's name, and the table for that step. */
static void add_ending(struct writer *writer)
{
	struct buffer *out = &writer->bytes;

	buffer_u8(out, GCDUMP_SKIPPED_REGION);
	buffer_u32(out, 0);
	buffer_u8(out, GCDUMP_NULL);

	uint32_t after_region = position_of(writer);

	buffer_u8(out, GCDUMP_STRING);
	add_string(out, "mixprof");
	buffer_append(out, (uint8_t[]){ GCDUMP_END, GCDUMP_END }, 2);

	uint32_t table = position_of(writer);

	buffer_u32(out, 1);
	buffer_u32(out, after_region);
	buffer_u32(out, table);
	buffer_u32(out, table + 2 * sizeof(uint32_t));
}

struct error *gcdump_write(const struct heap_graph *graph, FILE *out)
{
	CLEANUP(writer_deinit)
	struct writer writer = { graph, out, .has_shortfall = *graph->shortfall };
	uint64_t total_size = 0;

	/* One that was read from such a file has the root already. */
	for (uint32_t type = 0; type < graph->types.values.count; type++)
		writer.has_shortfall &=
			!text_starts_with(heap_type_name(graph, type), HEAP_SHORTFALL_PREFIX);
	TRY_ALLOC(writer.usual_sizes =
			  calloc(graph->types.values.count + 1, sizeof(*writer.usual_sizes)));
	vector_for_each(node, &graph->nodes) {
		if (node->size > INT32_MAX)
			return error_create("a .gcdump cannot hold an object of 2 GiB or more");
		writer.usual_sizes[node->type] =
			writer.usual_sizes[node->type] ?: (int32_t)node->size;
		total_size += node->size;
	}
	add_string(&writer.bytes, GCDUMP_SIGNATURE);
	begin_object(&writer.bytes, GCDUMP_DUMP_TYPE, GCDUMP_DUMP_VERSION, GCDUMP_OLDEST_VERSION);
	begin_object(&writer.bytes, GCDUMP_GRAPH_TYPE, GCDUMP_GRAPH_VERSION, 0);
	buffer_u64(&writer.bytes, total_size);
	buffer_u32(&writer.bytes, graph->root);
	add_types(&writer);
	add_nodes(&writer);
	buffer_append(&writer.bytes, (uint8_t[]){ GCDUMP_BYTE, true, GCDUMP_END }, 3);
	add_details(&writer);
	add_ending(&writer);
	flush(&writer, 1);
	TRY_ALLOC(!writer.bytes.failed);
	return position_of(&writer) > INT32_MAX
		       ? error_create("the heap is past the limit of 2 GiB for a .gcdump")
		       : NULL;
}
