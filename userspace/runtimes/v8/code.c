#include "runtimes/v8/code.h"

#define MAX_CODE_SIZE (4 << 20)
#define MAX_BYTECODE_SIZE (1 << 20)
#define MAX_TRIED_HEADERS 256
#define MAX_HEADER_SIZE 128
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
	return v8_type(heap, code) == layout->code_type && out->start - stream <= MAX_HEADER_SIZE &&
	       out->size <= MAX_CODE_SIZE;
}

static bool is_stream_map(const struct v8_heap *heap, uint64_t word)
{
	return v8_type(heap, word) == heap->layout->map_type &&
	       memory_u16(heap->memory, word - V8_TAG + V8_MAP_TYPE) == heap->layout->stream_type;
}

bool v8_code_find(const struct v8_heap *heap, uint64_t address, struct v8_code *out)
{
	uint64_t words[MEMORY_PAGE_SIZE / V8_WORD];
	int tries = 0;

	for (uint64_t end = address - address % V8_WORD; end && address - end < MAX_CODE_SIZE;) {
		uint64_t page = (end - 1) & ~(uint64_t)(MEMORY_PAGE_SIZE - 1);

		if (!memory_read(heap->memory, page, words, end - page))
			return false;
		for (; end > page; end -= V8_WORD) {
			uint64_t word = words[(end - page) / V8_WORD - 1];

			/* Instructions seldom look like a pointer as high as the heap's. */
			if (!v8_is_object(word) || !(word >> 32))
				continue;
			if (++tries > MAX_TRIED_HEADERS)
				return false;
			if (is_stream_map(heap, word) &&
			    read_code(heap, end - V8_WORD + V8_TAG, out))
				return address - out->start < out->size;
		}
	}
	return false;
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
