#include <errno.h>

#include "common/cursor.h"
#include "common/text.h"
#include "formats/gcdump/format.h"
#include "formats/reader.h"

#define TRAILER_SIZE (2 * sizeof(uint32_t))

struct stored_type {
	uint32_t type; /* in the graph, where several may have become one */
	int32_t usual_size;
};

struct file {
	struct buffer contents;
	struct cursor cursor;
	struct heap_graph *graph;
	struct buffer text;
	VECTOR(struct stored_type) types;
};

static void file_deinit(struct file *file)
{
	buffer_deinit(&file->contents);
	buffer_deinit(&file->text);
	vector_deinit(&file->types);
}

static uint32_t read_unit(struct cursor *cursor)
{
	uint32_t unit = cursor_u8(cursor);
	int more = unit < 0x80 ? 0 : unit < 0xe0 ? 1 : 2;

	for (unit &= more ? 0x3f >> more : 0x7f; more--;)
		unit = unit << 6 | (cursor_u8(cursor) & 0x3f);
	return unit;
}

/* An absent string reads as an empty one. */
static char *read_string(struct file *file)
{
	CLEANUP(buffer_deinit) struct buffer units = {};

	for (int32_t left = (int32_t)cursor_u32(&file->cursor); left > 0 && !file->cursor.failed;
	     left--)
		buffer_u16(&units, read_unit(&file->cursor) ?: 0xfffd);
	struct cursor text = cursor_over(units.data, units.size);

	text_read_utf16(&text, &file->text);
	file->cursor.failed |= units.failed || file->text.failed;
	return file->cursor.failed ? NULL : (char *)file->text.data;
}

static struct error *damaged(const struct file *file, const char *what)
{
	return error_create("it is cut off or damaged at offset %zu, in its %s",
			    file->cursor.position, what);
}

static struct error *begin_object(struct file *file, const char *type, uint32_t oldest,
				  uint32_t newest)
{
	struct cursor *cursor = &file->cursor;
	bool has_tags = cursor_u8(cursor) == GCDUMP_BEGIN;

	has_tags &= cursor_u8(cursor) == GCDUMP_BEGIN;
	has_tags &= cursor_u8(cursor) == GCDUMP_NULL;

	uint32_t version = cursor_u32(cursor);
	uint32_t oldest_reader = cursor_u32(cursor);
	const char *name = read_string(file);

	if (!has_tags || !name || cursor_u8(cursor) != GCDUMP_END)
		return damaged(file, "header");
	/* Other tools put their own namespace before it. */
	if (!text_ends_with(name, type))
		return error_create("it holds a %.100s, not a %s", name, type);
	if (version < oldest || oldest_reader > newest)
		return error_create("its %s has version %u, and mixprof reads %u to %u", type,
				    version, oldest, newest);
	return NULL;
}

static int64_t read_number(struct cursor *cursor)
{
	uint8_t byte = cursor_u8(cursor);
	int64_t value = (byte & 0x3f) - (byte & 0x40);

	for (int count = 1; byte & 0x80; count++) {
		cursor->failed |= count == 5;
		byte = cursor_u8(cursor);
		value = value * 0x80 + (byte & 0x7f);
	}
	return value;
}

/* The tools split a type by the size of its objects, and note what an array holds. */
static void drop_suffix(char *name)
{
	char *suffix = strstr(name, " (Bytes > ") ?: strstr(name, " (Ptrs,") ?: strstr(name, " (NoPtrs,");

	if (suffix && strchr(suffix, ')') == name + strlen(name) - 1)
		*suffix = '\0';
}

static struct error *read_types(struct file *file)
{
	for (uint32_t left = cursor_u32(&file->cursor); left; left--) {
		char *name = read_string(file);

		if (!name)
			break;
		drop_suffix(name);
		if (text_starts_with(name, HEAP_SHORTFALL_PREFIX) && text_ends_with(name, "]"))
			heap_graph_note_shortfall(
				file->graph, "%.*s",
				(int)(strlen(name) - sizeof(HEAP_SHORTFALL_PREFIX)),
				name + strlen(HEAP_SHORTFALL_PREFIX));

		struct stored_type type = { intern_string(&file->graph->types, name),
					    (int32_t)cursor_u32(&file->cursor) };

		TRY_ALLOC(type.type != INTERN_FAILED && vector_push(&file->types, type));
		read_string(file); /* its module */
	}
	return file->cursor.failed ? damaged(file, "types") : NULL;
}

/* Leaves `blob` failed if the node is damaged. */
static struct error *read_node(struct file *file, struct cursor *blob, uint32_t count,
			       uint64_t address)
{
	struct heap_graph *graph = file->graph;
	uint64_t tagged_type = read_number(blob);

	if (tagged_type / 2 >= file->types.count) {
		blob->failed = true;
		return NULL;
	}
	const struct stored_type *type = &file->types.items[tagged_type / 2];
	int64_t size = tagged_type & 1 ? read_number(blob) : type->usual_size;
	uint64_t child_count = read_number(blob);

	/* Each takes a byte, which also keeps nodes that share bytes from multiplying them. */
	blob->failed |= size < 0 || child_count > blob->size - graph->edges.count;
	TRY_ALLOC(blob->failed || vector_reserve(&graph->edges, graph->edges.count + child_count));
	for (; child_count && !blob->failed; child_count--) {
		uint64_t child = graph->nodes.count + read_number(blob);

		blob->failed |= child >= count;
		graph->edges.items[graph->edges.count++] = child;
	}
	return blob->failed ? NULL
			    : heap_graph_add_node(
				      graph, address,
				      (struct heap_node){ size, type->type, graph->edges.count });
}

static struct error *read_nodes(struct file *file, uint64_t total_size)
{
	struct cursor *cursor = &file->cursor;
	uint32_t count = cursor_u32(cursor);
	struct cursor starts = cursor_slice(cursor, count * (uint64_t)sizeof(uint32_t));
	struct cursor blob = cursor_slice(cursor, cursor_u32(cursor));
	size_t blob_start = cursor->position - blob.size;
	struct cursor addresses =
		cursor_slice(cursor, cursor_u32(cursor) * (uint64_t)sizeof(uint64_t));

	if (cursor->failed || file->graph->root >= count ||
	    addresses.size != count * (uint64_t)sizeof(uint64_t))
		return damaged(file, "objects");
	for (uint32_t node = 0; node < count; node++) {
		cursor_seek(&blob, cursor_u32(&starts));
		TRY(read_node(file, &blob, count, cursor_u64(&addresses)));
		if (blob.failed) {
			cursor->position = blob_start + blob.position;
			return damaged(file, "objects");
		}
		total_size -= file->graph->nodes.items[node].size;
	}
	return total_size
		       ? error_create("it is damaged: its objects do not add up to its total size")
		       : NULL;
}

static struct error *read_details(struct file *file)
{
	struct heap_graph *graph = file->graph;
	struct cursor *cursor = &file->cursor;
	float multiplier;

	if (cursor_u8(cursor) == GCDUMP_BYTE)
		cursor_u16(cursor); /* whether it has 64 bits, and the graph's end */
	cursor_u8(cursor);
	cursor_copy(cursor, &multiplier, sizeof(multiplier));
	cursor_u32(cursor); /* the same for sizes */
	if (multiplier > 1)
		heap_graph_note_shortfall(
			graph, "the tool that wrote it kept only 1 object in %.3g", multiplier);
	/* What follows can be reached only if two objects that are of no use here are absent. */
	if (cursor_u16(cursor) != (GCDUMP_NULL << 8 | GCDUMP_NULL))
		return cursor->failed ? damaged(file, "description") : NULL;
	read_string(file); /* a log */

	uint64_t ticks = cursor_u64(cursor);

	if (ticks > GCDUMP_TICKS_BEFORE_1970)
		graph->wall_time = (ticks - GCDUMP_TICKS_BEFORE_1970) * GCDUMP_TICK;
	read_string(file); /* the machine */
	snprintf(graph->process, sizeof(graph->process), "%s", read_string(file) ?: "");
	graph->pid = (int)(cursor_u32(cursor) & INT32_MAX);
	return cursor->failed ? damaged(file, "description") : NULL;
}

/* A whole file ends in the offset of the word before. */
static struct error *check_end(struct file *file)
{
	struct cursor *cursor = &file->cursor;

	cursor_seek(cursor, cursor->size - sizeof(uint32_t));
	return cursor_u32(cursor) == cursor->size - TRAILER_SIZE ? NULL
								 : damaged(file, "last table");
}

static struct error *load(struct file *file, const struct reader_input *input)
{
	struct buffer *contents = &file->contents;

	buffer_append(contents, input->head, input->head_size);
	for (ssize_t count = 1; count;) {
		size_t wanted =
			input->size > contents->size ? input->size - contents->size : 1 << 16;

		if (contents->size + wanted > UINT32_MAX)
			return error_create("it is past the limit of 4 GiB for a .gcdump");
		uint8_t *space = buffer_extend(contents, wanted);

		TRY_ALLOC(space);
		count = TEMP_FAILURE_RETRY(read(input->fd, space, wanted));
		if (count < 0)
			return error_from_errno(errno, "cannot read it");
		contents->size -= wanted - count;
	}
	file->cursor = cursor_over(contents->data, contents->size);
	return NULL;
}

static struct error *read_gcdump(struct reader_input *input, struct heap_choice *choice,
				 struct heap_graph *graph)
{
	CLEANUP(file_deinit) struct file file = { .graph = graph };

	TRY(load(&file, input));
	read_string(&file); /* the signature */
	TRY(begin_object(&file, GCDUMP_DUMP_TYPE, GCDUMP_OLDEST_VERSION, GCDUMP_DUMP_VERSION));
	TRY(begin_object(&file, "MemoryGraph", 0, GCDUMP_GRAPH_VERSION));

	uint64_t total_size = cursor_u64(&file.cursor);

	graph->root = cursor_u32(&file.cursor);
	choice->count = 1;
	TRY(read_types(&file));
	TRY(read_nodes(&file, total_size));
	TRY(read_details(&file));
	return check_end(&file);
}

/* The traces of .NET Core 2 start the same way, up to their version of 3 or less. */
static bool recognizes(const uint8_t *head, size_t size)
{
	struct cursor cursor = cursor_over(head, size);
	const char *signature = cursor_bytes(&cursor, cursor_u32(&cursor));

	return signature && cursor.position == sizeof(uint32_t) + strlen(GCDUMP_SIGNATURE) &&
	       memcmp(signature, GCDUMP_SIGNATURE, strlen(GCDUMP_SIGNATURE)) == 0 &&
	       cursor_u16(&cursor) == (GCDUMP_BEGIN << 8 | GCDUMP_BEGIN) &&
	       cursor_u8(&cursor) == GCDUMP_NULL && cursor_u32(&cursor) > 3;
}

const struct reader gcdump_reader = {
	.name = "gcdump",
	.recognizes = recognizes,
	.read_heap = read_gcdump,
};
