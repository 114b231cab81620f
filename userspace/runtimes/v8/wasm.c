#include "runtimes/v8/wasm.h"

#include "common/clock.h"
#include "formats/wasm_names.h"
#include "runtimes/v8/positions.h"

#define SEARCH_INTERVAL (SECOND / 4)
#define MAX_VARIABLES_SIZE (8 << 20)
#define MAX_TRIED_VARIABLES 4096
#define MANAGER_WORDS 32
#define MODULE_WORDS 96
#define MAX_TREE_DEPTH 48
#define MAX_NEW_CODE 16384
#define MAX_MODULE_SIZE (1 << 30)
#define MAX_NAMES_SIZE (16 << 20)
#define MAX_FUNCTIONS 1000000
#define MAX_TABLE_SIZE (1 << 20)
#define MAX_LEB128 5

/* A node of libstdc++'s std::map. The map holds a header, whose parent is the root. */
struct tree_node {
	uint64_t colour;
	uint64_t parent;
	uint64_t left;
	uint64_t right;
	uint64_t key;
	uint64_t values[2];
};

/* How a WasmCode starts. */
struct code_head {
	uint64_t module;
	uint64_t start;
};

struct bytes {
	uint64_t start;
	uint64_t size;
};

static bool is_pointer(uint64_t word)
{
	return word % V8_WORD == 0 && word > MEMORY_PAGE_SIZE && word >> 48 == 0;
}

/* Whether `words`, which were read from `address`, are the header of a map that is not empty. */
static bool is_tree(struct memory *memory, const uint64_t *words, uint64_t address)
{
	return (uint32_t)words[0] == 0 && is_pointer(words[1]) && is_pointer(words[2]) &&
	       is_pointer(words[3]) &&
	       memory_u64(memory, words[1] + offsetof(struct tree_node, parent)) == address;
}

/* The node with the greatest key that is not above `key`. */
static bool find_node(struct memory *memory, uint64_t tree, uint64_t key, struct tree_node *out)
{
	uint64_t next = memory_u64(memory, tree + offsetof(struct tree_node, parent));
	bool is_found = false;
	struct tree_node node = {};

	for (int depth = 0; next; depth++) {
		if (depth == MAX_TREE_DEPTH || !memory_read(memory, next, &node, sizeof(node)))
			return false;
		if (node.key <= key) {
			*out = node;
			is_found = true;
		}
		next = node.key <= key ? node.right : node.left;
	}
	return is_found;
}

static bool read_code(const struct v8_heap *heap, uint64_t module, uint64_t object,
		      uint64_t address, struct v8_wasm_code *out)
{
	struct code_head head;

	if (!is_pointer(object) || !memory_read(heap->memory, object, &head, sizeof(head)) ||
	    head.module != module || head.start > address)
		return false;
	*out = (struct v8_wasm_code){
		head.start, memory_u32(heap->memory, object + heap->layout->wasm.code_size), module,
		object, (int32_t)memory_u32(heap->memory, object + heap->layout->wasm.function)
	};
	return address - out->start < out->size;
}

/* `words` may be a std::vector of the code that has yet to be moved into the map. */
static bool find_new_code(const struct v8_heap *heap, uint64_t module, const uint64_t *words,
			  uint64_t address, struct v8_wasm_code *out)
{
	uint64_t count = (words[1] - words[0]) / V8_WORD;

	if (!is_pointer(words[0]) || !count || count > MAX_FUNCTIONS || words[2] < words[1] ||
	    memory_u64(heap->memory, memory_u64(heap->memory, words[0])) != module ||
	    !share_has_time(&heap->memory->target->share))
		return false;
	struct memory memory = { heap->memory->target };
	struct v8_heap cached = { heap->layout, &memory };
	bool is_found = false;

	memory_start_caching(&memory);
	for (uint64_t i = 1; !is_found && i <= min_u64(count, MAX_NEW_CODE); i++)
		is_found = read_code(&cached, module, memory_u64(&memory, words[1] - i * V8_WORD),
				     address, out);
	memory_stop_caching(&memory);
	return is_found;
}

static bool find_in_module(const struct v8_heap *heap, uint64_t module, uint64_t address,
			   struct v8_wasm_code *out)
{
	uint64_t words[MODULE_WORDS];
	struct tree_node node = {};

	if (!memory_read(heap->memory, module, words, sizeof(words)))
		return false;
	for (size_t i = 0; i + 4 <= MODULE_WORDS; i++) {
		if (!is_tree(heap->memory, &words[i], module + i * V8_WORD)) {
			if (find_new_code(heap, module, &words[i], address, out))
				return true;
		} else if (find_node(heap->memory, module + i * V8_WORD, address, &node) &&
			   read_code(heap, module, node.values[0], address, out)) {
			return true;
		}
	}
	return false;
}

/* The tree leads from the start of each code space to its end and its module. */
static bool find_in_spaces(const struct v8_heap *heap, uint64_t tree, uint64_t address,
			   struct v8_wasm_code *out)
{
	struct tree_node node = {};

	return find_node(heap->memory, tree, address, &node) && address < node.values[0] &&
	       is_pointer(node.values[1]) && find_in_module(heap, node.values[1], address, out);
}

/* One of the image's variables points at the object that starts with the code manager. */
static bool search_variables(struct v8_wasm *wasm, const struct v8_heap *heap, uint64_t address,
			     struct v8_wasm_code *out)
{
	size_t count =
		min_u64(wasm->variables.end - wasm->variables.start, MAX_VARIABLES_SIZE) / V8_WORD;
	cleanup_free uint64_t *variables = calloc(count + 1, V8_WORD);
	uint64_t words[MANAGER_WORDS];
	int tries = 0;

	if (!variables ||
	    !memory_read(heap->memory, wasm->variables.start, variables, count * V8_WORD))
		return false;
	for (size_t i = 0; i < count && tries < MAX_TRIED_VARIABLES; i++) {
		uint64_t object = variables[i];

		if (!is_pointer(object) ||
		    (object >= wasm->variables.start && object < wasm->variables.end))
			continue;
		tries++;
		if (!memory_read(heap->memory, object, words, sizeof(words)))
			continue;
		for (size_t j = 0; j + 4 <= MANAGER_WORDS; j++) {
			if (is_tree(heap->memory, &words[j], object + j * V8_WORD) &&
			    share_has_time(&heap->memory->target->share) &&
			    find_in_spaces(heap, object + j * V8_WORD, address, out)) {
				wasm->modules = object + j * V8_WORD;
				return true;
			}
		}
	}
	return false;
}

bool v8_wasm_search(struct v8_wasm *wasm, const struct v8_heap *heap, uint64_t address,
		    struct v8_wasm_code *out)
{
	if (wasm->modules || !heap->layout->wasm.code_size || clock_now() < wasm->next_search)
		return false;
	wasm->next_search = clock_now() + SEARCH_INTERVAL;
	return search_variables(wasm, heap, address, out);
}

bool v8_wasm_find(const struct v8_wasm *wasm, const struct v8_heap *heap, uint64_t address,
		  struct v8_wasm_code *out)
{
	return wasm->modules && find_in_spaces(heap, wasm->modules, address, out);
}

/* The module shares a pointer and a size, which lead to the file that it was compiled from. */
static bool find_module_bytes(struct memory *memory, uint64_t module, struct bytes *out)
{
	uint64_t words[MODULE_WORDS];
	char header[sizeof(WASM_HEADER)];

	if (!memory_read(memory, module, words, sizeof(words)))
		return false;
	for (size_t i = 0; i + 1 < MODULE_WORDS; i++) {
		/* std::make_shared() puts the object after its two words of counts. */
		if (is_pointer(words[i]) && words[i] - words[i + 1] == 2 * sizeof(uint64_t) &&
		    memory_read(memory, words[i], out, sizeof(*out)) &&
		    out->size <= MAX_MODULE_SIZE &&
		    memory_read(memory, out->start, header, sizeof(header)) &&
		    memcmp(header, WASM_HEADER, sizeof(header)) == 0)
			return true;
	}
	return false;
}

/* As many of the module's bytes from `offset` on as fit. */
static struct cursor read_module(struct memory *memory, struct bytes module, uint64_t offset,
				 void *space, size_t size)
{
	size = min_u64(size, module.size - min_u64(offset, module.size));
	return cursor_over(space,
			   memory_read(memory, module.start + offset, space, size) ? size : 0);
}

static bool read_memory(const void *memory, uint64_t address, void *out, size_t size)
{
	return memory_read((struct memory *)memory, address, out, size);
}

static void index_names(struct v8_wasm *wasm, struct memory *memory, struct bytes module)
{
	struct byte_source list = wasm_function_names(
		&(struct byte_source){ read_memory, memory, module.start, module.size });
	struct extent range = { list.start - module.start, list.start - module.start + list.size };

	wasm->named_bytes = module.start;
	wasm->named_size = module.size;
	wasm->name_offsets.count = 0;
	if (!list.size)
		return;
	size_t size = min_u64(range.end - range.start, MAX_NAMES_SIZE);
	cleanup_free uint8_t *space = malloc(size + 1);
	struct cursor names = read_module(memory, module, range.start, space, space ? size : 0);

	for (uint64_t left = cursor_uleb128(&names); left; left--) {
		uint32_t offset = range.start + names.position;
		uint64_t function = cursor_uleb128(&names);

		if (!cursor_bytes(&names, cursor_uleb128(&names)) || function >= MAX_FUNCTIONS ||
		    !vector_reserve(&wasm->name_offsets, function + 1))
			return;
		while (wasm->name_offsets.count <= function)
			wasm->name_offsets.items[wasm->name_offsets.count++] = 0;
		wasm->name_offsets.items[function] = offset;
	}
}

static bool read_listed_name(const struct v8_wasm *wasm, struct memory *memory, struct bytes module,
			     uint32_t function, struct buffer *name)
{
	uint8_t space[2 * MAX_LEB128 + MAX_MANAGED_NAME];

	if (wasm->named_bytes != module.start || wasm->named_size != module.size ||
	    function >= wasm->name_offsets.count || !wasm->name_offsets.items[function])
		return false;
	struct cursor entry = read_module(memory, module, wasm->name_offsets.items[function], space,
					  sizeof(space));

	if (cursor_uleb128(&entry) != function)
		return false;
	int length = (int)min_u64(cursor_uleb128(&entry), MAX_MANAGED_NAME);
	const char *text = cursor_bytes(&entry, length);

	if (!text || !length || !*text)
		return false;
	buffer_printf(name, "%.*s", length, text);
	return true;
}

bool v8_wasm_name(struct v8_wasm *wasm, const struct v8_heap *heap, uint64_t module,
		  int32_t function, struct buffer *name)
{
	struct bytes bytes;

	if (function < 0) {
		buffer_printf(name, "[wasm stub]");
		return !name->failed;
	}
	if (!find_module_bytes(heap->memory, module, &bytes))
		return false;
	if (!read_listed_name(wasm, heap->memory, bytes, function, name)) {
		index_names(wasm, heap->memory, bytes);
		if (!read_listed_name(wasm, heap->memory, bytes, function, name))
			buffer_printf(name, "wasm-function[%d]", function);
	}
	return !name->failed;
}

static bool add_frame(struct v8_wasm *wasm, const struct v8_heap *heap, uint64_t module,
		      int32_t function, struct frame_names *names)
{
	CLEANUP(buffer_deinit) struct buffer name = {};

	if (!v8_wasm_name(wasm, heap, module, function, &name))
		return false;
	frame_names_add(names, (const char *)name.data, "", 0);
	return true;
}

/* One block holds the tables of traps, relocations, source positions and inlined calls. */
static bool read_tables(const struct v8_heap *heap, const struct v8_wasm_code *code,
			struct buffer *bytes, struct cursor *positions, struct cursor *calls)
{
	const struct v8_wasm_layout *layout = &heap->layout->wasm;
	uint32_t sizes[3]; /* of the last three */

	if (!layout->tables ||
	    !memory_read(heap->memory, code->object + layout->code_size + sizeof(uint32_t), sizes,
			 sizeof(sizes)) ||
	    !sizes[2] || sizes[1] > MAX_TABLE_SIZE || sizes[2] > MAX_TABLE_SIZE)
		return false;
	uint64_t start =
		memory_u64(heap->memory, code->object + layout->tables) + sizes[0] +
		memory_u32(heap->memory, code->object + layout->function - sizeof(uint32_t));

	if (!buffer_extend(bytes, sizes[1] + sizes[2]) ||
	    !memory_read(heap->memory, start, bytes->data, bytes->size))
		return false;
	*positions = cursor_over(bytes->data, sizes[1]);
	*calls = cursor_over(bytes->data + sizes[1], sizes[2]);
	return true;
}

bool v8_wasm_add_frames(struct v8_wasm *wasm, const struct v8_heap *heap,
			const struct v8_wasm_code *code, uint64_t address,
			struct frame_names *names)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {};
	struct v8_position position = V8_UNKNOWN_POSITION;
	struct cursor positions;
	struct cursor calls = {};

	if (read_tables(heap, code, &bytes, &positions, &calls))
		position =
			v8_position_at(heap->layout, positions, (int64_t)(address - code->start));
	while (position.inlining >= 0 && names->count + 1 < MAX_MANAGED_INLINES) {
		/* A function's index, whether it was a tail call, and the position of the call. */
		cursor_seek(&calls, (uint64_t)position.inlining *
					    (sizeof(int32_t) + sizeof(bool) + sizeof(uint64_t)));

		int32_t function = (int32_t)cursor_u32(&calls);

		cursor_u8(&calls);
		position = v8_position_unpack(cursor_u64(&calls));
		if (calls.failed || !add_frame(wasm, heap, code->module, function, names))
			return false;
	}
	return add_frame(wasm, heap, code->module, code->function, names);
}

void v8_wasm_deinit(struct v8_wasm *wasm)
{
	vector_deinit(&wasm->name_offsets);
}
