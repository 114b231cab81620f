#include "runtimes/v8/code.h"

#define MAX_CODE_SIZE (2 << 20)
#define MAX_BYTECODE_SIZE (1 << 20)
#define MAX_TRIED_HEADERS 256
#define CODE_ALIGNMENT 32
#define CODE_KIND_MASK 15

static enum v8_code_kind kind_of(const struct v8_layout *layout, uint32_t flags)
{
	uint32_t kind = flags & CODE_KIND_MASK;

	if (kind >= layout->baseline_kind)
		return min_u64(V8_CODE_BASELINE + kind - layout->baseline_kind, V8_CODE_TURBOFAN);
	return kind == layout->regexp_kind ? V8_CODE_REGEXP : V8_CODE_STUB;
}

/* Until V8 11, one object held both the instructions and their description. */
static bool read_code(const struct v8_heap *heap, uint64_t stream, struct v8_code *out)
{
	const struct v8_layout *layout = heap->layout;
	bool is_split = layout->stream_type != layout->code_type;
	uint64_t code = is_split ? v8_field(heap, stream, V8_WORD) : stream;

	*out = (struct v8_code){
		.kind = kind_of(layout, v8_field32(heap, code, layout->code_flags)),
		.start = is_split ? v8_field(heap, code, layout->code_start)
				  : code - V8_TAG + layout->code_start,
		.size = v8_field32(heap, code, layout->code_size),
		.data = v8_field(heap, code, layout->code_data),
		.positions = v8_field(heap, code, layout->code_positions),
	};
	return v8_type(heap, code) == layout->code_type &&
	       out->start - stream <= V8_MAX_CODE_HEADER && out->size <= MAX_CODE_SIZE;
}

static bool is_known_stream_map(const struct v8_heap *heap, uint64_t word)
{
	for (size_t i = 0; i < V8_STREAM_MAPS; i++) {
		if (heap->maps->streams[i] == word)
			return true;
	}
	return false;
}

static bool learn_stream_map(const struct v8_heap *heap, uint64_t word)
{
	if (v8_type(heap, word) != heap->layout->map_type ||
	    (uint16_t)v8_field32(heap, word, V8_MAP_TYPE) != heap->layout->stream_type)
		return false;
	heap->maps->streams[heap->maps->stream_count++ % V8_STREAM_MAPS] = word;
	return true;
}

/* The nearest before `address`, or 0. `tries` is how many unknown maps it may look at. */
static uint64_t find_stream(const struct v8_heap *heap, uint64_t address, int tries)
{
	uint64_t words[MEMORY_PAGE_SIZE / V8_WORD];
	uint64_t page = 0;

	for (uint64_t at = address - address % CODE_ALIGNMENT - heap->layout->code_header;
	     address - at < MAX_CODE_SIZE; at -= CODE_ALIGNMENT) {
		if (at - page >= MEMORY_PAGE_SIZE || !page) {
			page = at - at % MEMORY_PAGE_SIZE;
			if (!memory_read(heap->memory, page, words, sizeof(words)))
				return 0;
		}
		uint64_t word = words[(at - page) / V8_WORD];

		/* Instructions seldom look like a pointer as high as the heap's. */
		if (v8_is_object(word) && word >> 32 &&
		    (is_known_stream_map(heap, word) ||
		     (tries-- > 0 && learn_stream_map(heap, word))))
			return at + V8_TAG;
	}
	return 0;
}

bool v8_code_find(const struct v8_heap *heap, uint64_t address, struct v8_code *out)
{
	uint64_t stream = heap->maps->stream_count ? find_stream(heap, address, 0) : 0;

	stream = stream ?: find_stream(heap, address, MAX_TRIED_HEADERS);
	return stream && read_code(heap, stream, out) && address - out->start < out->size;
}

uint64_t v8_code_function(const struct v8_heap *heap, const struct v8_code *code)
{
	if (code->kind < V8_CODE_MAGLEV)
		return 0;
	uint64_t shared = v8_element(heap, code->data, heap->layout->deopt_function);

	/* Later versions wrap it. */
	if (v8_is_object(shared) && v8_type(heap, shared) != heap->layout->shared_type)
		shared = v8_field(heap, shared, V8_WORD);
	return v8_type(heap, shared) == heap->layout->shared_type ? shared : 0;
}

struct v8_position v8_position_in(const struct v8_heap *heap, uint64_t table, int64_t offset)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {};
	uint16_t type = v8_type(heap, table);

	if (type != heap->layout->byte_array_type || !v8_read_bytes(heap, table, &bytes))
		return V8_UNKNOWN_POSITION;
	return v8_position_at(heap->layout, cursor_over(bytes.data, bytes.size), offset);
}

uint64_t v8_bytecode_of(const struct v8_heap *heap, uint64_t object)
{
	const struct v8_layout *layout = heap->layout;

	if (v8_type(heap, object) == layout->shared_type)
		object = v8_field(heap, object, V8_SHARED_DATA);
	if (v8_type(heap, object) == layout->code_type)
		object = v8_field(heap, object, layout->code_data);
	/* With --interpreted-frames-native-stack, it is paired with a copy of the interpreter. */
	if (v8_is_object(object) && v8_type(heap, object) != layout->bytecode_type)
		object = v8_field(heap, object, V8_WORD);
	return v8_type(heap, object) == layout->bytecode_type ? object : 0;
}

uint32_t v8_bytecode_position(const struct v8_heap *heap, uint64_t bytecode, int64_t offset)
{
	if (!bytecode || offset > v8_length(heap, bytecode))
		return V8_NO_POSITION;
	return v8_position_in(heap, v8_field(heap, bytecode, heap->layout->bytecode_positions),
			      offset)
		.offset;
}

uint32_t v8_baseline_position(const struct v8_heap *heap, const struct v8_bytecode_sizes *sizes,
			      const struct v8_code *code, uint64_t address)
{
	CLEANUP(buffer_deinit) struct buffer table = {};
	CLEANUP(buffer_deinit) struct buffer bytes = {};
	uint64_t bytecode = v8_bytecode_of(heap, code->data);
	uint32_t size = v8_length(heap, bytecode);
	int64_t offset;

	if (!size || size > MAX_BYTECODE_SIZE || !buffer_extend(&bytes, size) ||
	    !memory_read(heap->memory, bytecode - V8_TAG + heap->layout->bytecode_start, bytes.data,
			 size) ||
	    !v8_read_bytes(heap, code->positions, &table) ||
	    !v8_baseline_bytecode(sizes, cursor_over(table.data, table.size),
				  cursor_over(bytes.data, size), address - code->start, &offset))
		return V8_NO_POSITION;
	return v8_bytecode_position(heap, bytecode, offset);
}
