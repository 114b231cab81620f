#include "runtimes/v8/inlining.h"

#include "runtimes/v8/deopt_points.h"

struct inlined_call {
	uint64_t position; /* of the call */
	int32_t function;  /* an index among the literals, or -1 for the outermost function */
	uint32_t padding;
};

static bool read_inlined_call(const struct v8_heap *heap, const struct v8_code *code,
			      int32_t inlining, struct inlined_call *call)
{
	uint64_t calls = v8_element(heap, code->data, heap->layout->deopt_inlined_calls);
	uint64_t offset = (uint64_t)inlining * sizeof(*call);

	return offset + sizeof(*call) <= v8_length(heap, calls) &&
	       memory_read(heap->memory, calls - V8_TAG + V8_ARRAY_DATA + offset, call,
			   sizeof(*call));
}

static uint64_t literal_at(const struct v8_heap *heap, const struct v8_code *code, uint32_t index)
{
	return v8_element(heap, v8_element(heap, code->data, heap->layout->deopt_literals), index);
}

/* An inlined builtin has no script, and gets no frame. */
static bool add_function(struct v8_functions *functions, const struct v8_heap *heap,
			 uint64_t shared, uint32_t position, struct frame_names *names)
{
	uint64_t key = v8_function_key(heap, shared);
	const struct v8_function *function = v8_function_find(functions, heap, shared, key);

	if (function)
		v8_function_add_frame(function, position, names);
	return function || (!key && v8_type(heap, shared) == heap->layout->shared_type);
}

static bool add_deopt_frames(struct v8_functions *functions, const struct v8_heap *heap,
			     const struct v8_code *code, uint64_t address,
			     struct frame_names *names)
{
	struct v8_deopt_frames frames;

	if (!v8_deopt_frames_at(heap, code, address, &frames) ||
	    literal_at(heap, code, frames.items[0].literal) != v8_code_function(heap, code))
		return false;
	while (frames.count--) {
		const struct v8_deopt_frame *frame = &frames.items[frames.count];
		uint64_t shared = literal_at(heap, code, frame->literal);
		uint32_t position = v8_bytecode_position(heap, v8_bytecode_of(heap, shared),
							 frame->bytecode_offset);

		if (!add_function(functions, heap, shared, position, names))
			return false;
	}
	return true;
}

static bool add_positions(struct v8_functions *functions, const struct v8_heap *heap,
			  const struct v8_code *code, uint64_t address,
			  const struct v8_function *outermost, struct frame_names *names)
{
	struct v8_position position =
		v8_position_in(heap, code->positions, (int64_t)(address - code->start));
	struct inlined_call call;

	for (int depth = 1; position.inlining >= 0; depth++) {
		if (depth == MAX_MANAGED_INLINES ||
		    !read_inlined_call(heap, code, position.inlining, &call))
			return false;
		if (call.function < 0)
			v8_function_add_frame(outermost, position.offset, names);
		else if (!add_function(functions, heap, literal_at(heap, code, call.function),
				       position.offset, names))
			return false;
		position = v8_position_unpack(call.position);
	}
	v8_function_add_frame(outermost, position.offset, names);
	return true;
}

void v8_add_inlined_frames(struct v8_functions *functions, const struct v8_heap *heap,
			   const struct v8_code *code, uint64_t address,
			   const struct v8_function *outermost, struct frame_names *names)
{
	if (code->kind == V8_CODE_MAGLEV && heap->layout->maglev_lacks_positions
		    ? add_deopt_frames(functions, heap, code, address, names)
		    : add_positions(functions, heap, code, address, outermost, names))
		return;
	names->text.size = names->count = 0;
	v8_function_add_frame(outermost, V8_NO_POSITION, names);
}
