#include "runtimes/v8/functions.h"

#include <inttypes.h>

#include "common/text.h"

#define TABLE_BUDGET (12 << 20)
#define ENTRY_OVERHEAD 96
#define MAX_SOURCE_CHARACTERS (64 << 20)
#define MAX_LINES (1 << 20)

/* The flags of a ScopeInfo that say which of its optional slots it has. */
enum {
	HAS_CLASS_VARIABLE = 1 << 10,
	HAS_FUNCTION_NAME = 3 << 12,
	HAS_INFERRED_NAME = 1 << 14,
};

struct script {
	VECTOR(uint32_t) line_starts; /* empty if the source could not be read */
	int32_t line_offset;
	int32_t column_offset;
	char name[];
};

struct v8_function {
	const struct script *script;
	uint32_t end;
	uint8_t quality; /* 2 for a name, and 1 for lines */
	char name[];
};

struct line_scan {
	struct script *script;
	uint32_t position;
	bool is_after_return;
	bool failed;
};

struct place {
	int64_t line; /* both from 1 */
	int64_t column;
};

void v8_functions_deinit(struct v8_functions *table)
{
	hash_map_for_each(entry, &table->scripts)
		vector_deinit(&((struct script *)entry->pointer)->line_starts);
	hash_map_free_all(&table->scripts);
	hash_map_free_all(&table->functions);
	hash_map_deinit(&table->best);
	if (table->memory)
		share_return_memory(table->share, table->memory);
	table->memory = 0;
}

void v8_functions_trim(struct v8_functions *table)
{
	if (table->memory > TABLE_BUDGET)
		v8_functions_deinit(table);
}

static bool take_memory(struct v8_functions *table, const struct v8_heap *heap, size_t size)
{
	table->share = &heap->memory->target->share;
	if (!share_take_memory(table->share, size))
		return false;
	table->memory += size;
	return true;
}

static void note_character(struct line_scan *scan, uint16_t character)
{
	struct script *script = scan->script;

	scan->position++;
	if (character == '\n' && scan->is_after_return)
		script->line_starts.items[script->line_starts.count - 1]++;
	else if (character == '\n' || character == '\r' || (character | 1) == 0x2029)
		scan->failed |= script->line_starts.count >= MAX_LINES ||
				!vector_push(&script->line_starts, scan->position);
	scan->is_after_return = character == '\r';
}

static void scan_lines(void *context, const void *characters, size_t count, int width)
{
	struct line_scan *scan = context;
	const uint8_t *narrow = characters;

	if (width == 2 || scan->is_after_return || memchr(narrow, '\r', count)) {
		for (size_t i = 0; i < count; i++)
			note_character(scan,
				       width == 1 ? narrow[i] : ((const uint16_t *)characters)[i]);
		return;
	}
	uint32_t start = scan->position;

	for (const uint8_t *at = narrow; (at = memchr(at, '\n', narrow + count - at)); at++) {
		scan->position = start + (at - narrow);
		note_character(scan, '\n');
	}
	scan->position = start + count;
}

static bool is_script(const struct v8_heap *heap, uint64_t object, int32_t id)
{
	return v8_type(heap, object) == heap->layout->script_type &&
	       v8_integer(heap, object, heap->layout->script_id) == id;
}

/* V8 lists a script's lines only when it needs them, so they are counted in the source. */
static void read_lines(struct v8_functions *table, const struct v8_heap *sampled, uint64_t object,
		       int32_t id, struct script *script)
{
	/* A sample keeps no source, so the script must still be there. */
	struct memory live = *sampled->memory;
	const struct v8_heap heap = { sampled->layout, &live, sampled->maps };

	live.kept = (struct cursor){};

	uint64_t source = v8_field(&heap, object, heap.layout->script_source);
	struct line_scan scan = { script };

	if (!is_script(&heap, object, id) || !vector_push(&script->line_starts, 0) ||
	    !v8_visit_string(&heap, source, MAX_SOURCE_CHARACTERS, scan_lines, &scan) ||
	    scan.failed || scan.position == MAX_SOURCE_CHARACTERS ||
	    !is_script(&heap, object, id) ||
	    !take_memory(table, &heap, script->line_starts.capacity * sizeof(uint32_t)))
		vector_deinit(&script->line_starts);
	sampled->memory->cost = live.cost;
}

/* Adds a new entry, whose last member is `name`. NULL if there is no room. */
static void *add_entry(struct v8_functions *table, const struct v8_heap *heap, struct hash_map *map,
		       const uint64_t key[2], size_t name_offset, const struct buffer *name)
{
	size_t size = name_offset + name->size + sizeof(uint64_t);

	if (name->failed || !take_memory(table, heap, size + ENTRY_OVERHEAD))
		return NULL;
	cleanup_free char *value = calloc(1, size);
	struct hash_entry *entry = value ? hash_map_insert_bytes(map, key, 2 * sizeof(*key)) : NULL;

	if (!entry)
		return NULL;
	memcpy(value + name_offset, name->data, name->size);
	entry->pointer = take(value);
	return entry->pointer;
}

static const struct script *find_script(struct v8_functions *table, const struct v8_heap *heap,
					uint64_t object, int32_t id)
{
	const uint64_t key[] = { object, id };
	const struct hash_entry *known = hash_map_find_bytes(&table->scripts, key, sizeof(key));
	uint64_t name_field = heap->layout->script_name;
	CLEANUP(buffer_deinit) struct buffer name = {};

	if (known)
		return known->pointer;
	v8_read_name(heap, v8_field(heap, object, name_field), &name);

	struct script *script =
		add_entry(table, heap, &table->scripts, key, offsetof(struct script, name), &name);

	if (!script)
		return NULL;
	script->line_offset = v8_integer(heap, object, name_field + V8_WORD);
	script->column_offset = v8_integer(heap, object, name_field + V8_WORD + V8_WORD);
	read_lines(table, heap, object, id, script);
	return script;
}

static struct place place_of(const struct script *script, uint32_t position)
{
	const uint32_t *starts = script->line_starts.items;

	if (!starts)
		return (struct place){};
	size_t low = partition_point(i, 1, script->line_starts.count, starts[i] <= position) - 1;

	return (struct place){ (int64_t)low + 1 + script->line_offset,
			       (int64_t)position - starts[low] + 1 +
				       (low ? 0 : script->column_offset) };
}

static uint64_t script_of(const struct v8_heap *heap, uint64_t shared)
{
	const struct v8_layout *layout = heap->layout;
	uint64_t script = v8_field(heap, shared, layout->shared_script);

	if (layout->debug_script && v8_type(heap, script) == layout->debug_type)
		return v8_field(heap, script, layout->debug_script);
	return script;
}

uint64_t v8_function_key(const struct v8_heap *heap, uint64_t shared)
{
	const struct v8_layout *layout = heap->layout;

	if (v8_type(heap, shared) != layout->shared_type)
		return 0;
	uint64_t script = script_of(heap, shared);

	if (v8_type(heap, script) != layout->script_type)
		return 0;
	return v8_field(heap, script, layout->script_id) ^
	       v8_field32(heap, shared, layout->shared_id);
}

/* Appends the function's name, which may be empty, and gives its extent in the script. */
static bool read_scope(const struct v8_heap *heap, uint64_t scope, struct buffer *name,
		       uint32_t extent[2])
{
	const struct v8_layout *layout = heap->layout;
	uint64_t word = v8_field(heap, scope, V8_WORD);
	uint32_t flags = word >> 32 | (uint32_t)word; /* a small integer, or later a plain one */
	uint64_t locals = (uint32_t)v8_integer(heap, scope, V8_SCOPE_LOCAL_COUNT);
	uint64_t at = layout->scope_locals +
		      V8_WORD * (locals < V8_LISTED_LOCALS ? 2 * locals : locals + 1);

	if (v8_type(heap, scope) != layout->scope_type || flags & HAS_CLASS_VARIABLE ||
	    !(flags & HAS_FUNCTION_NAME))
		return false;
	uint64_t own_name = v8_field(heap, scope, at);

	if (own_name && !v8_read_name(heap, own_name, name))
		return false;
	at += V8_WORD + V8_WORD;
	if (flags & HAS_INFERRED_NAME) {
		if (!name->size)
			v8_read_name(heap, v8_field(heap, scope, at), name);
		at += V8_WORD;
	}
	at = layout->scope_extent ?: at;
	extent[0] = v8_integer(heap, scope, at);
	extent[1] = v8_integer(heap, scope, at + V8_WORD);
	return extent[0] <= extent[1];
}

const struct v8_function *v8_function_find(struct v8_functions *table, const struct v8_heap *heap,
					   uint64_t shared, uint64_t function_key)
{
	const uint64_t key[] = { shared, function_key };
	const struct hash_entry *known = hash_map_find_bytes(&table->functions, key, sizeof(key));
	CLEANUP(buffer_deinit) struct buffer name = {};
	uint32_t extent[] = { 0, INT32_MAX };
	bool is_top_level = !(uint32_t)function_key;

	if (known)
		return known->pointer;
	if (!function_key || v8_function_key(heap, shared) != function_key)
		return NULL;
	const struct script *script =
		find_script(table, heap, script_of(heap, shared), (int32_t)(function_key >> 32));

	if (!script ||
	    (!is_top_level && !read_scope(heap, v8_field(heap, shared, heap->layout->shared_scope),
					  &name, extent)) ||
	    v8_function_key(heap, shared) != function_key)
		return NULL;
	struct place place = place_of(script, extent[0]);
	uint8_t quality = 2 * (name.size != 0) + (script->line_starts.count != 0);

	buffer_printf(&name, "%s %s", name.size ? "" : "(anonymous)",
		      *script->name ? script->name : "<anonymous>");
	if (script->line_starts.count)
		buffer_printf(&name, ":%" PRId64 ":%" PRId64, place.line, place.column);

	struct v8_function *function = add_entry(table, heap, &table->functions, key,
						 offsetof(struct v8_function, name), &name);

	if (function) {
		function->script = script;
		function->end = extent[1];
		function->quality = quality;
	}
	return function;
}

const struct v8_function *v8_function_best_reading(struct v8_functions *table,
						   const struct v8_heap *heap,
						   const struct v8_function *function,
						   uint64_t function_key, uint32_t script_length)
{
	const uint64_t key[] = { function_key, script_length };
	struct hash_entry *known = hash_map_find_bytes(&table->best, key, sizeof(key));
	const struct v8_function *best = known ? known->pointer : NULL;

	if (!function || (best && best->quality > function->quality))
		return best;
	if (!known && script_length && take_memory(table, heap, ENTRY_OVERHEAD))
		known = hash_map_insert_bytes(&table->best, key, sizeof(key));
	if (known)
		known->pointer = (void *)function;
	return function;
}

void v8_function_add_frame(const struct v8_function *function, uint32_t position,
			   struct frame_names *names)
{
	const char *file = function->script->name;
	int64_t line = position == V8_NO_POSITION || position > function->end
			       ? 0
			       : place_of(function->script, position).line;

	if (text_starts_with(file, "file:///"))
		file += strlen("file://");
	frame_names_add(names, function->name, file, line > 0 ? (uint32_t)line : 0);
}
