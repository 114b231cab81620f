#include "runtimes/v8/walker.h"

#include "bpf/abi/sampler.h"
#include "runtimes/v8/functions.h"

/* From the frame pointer. */
enum {
	CONTEXT_SLOT = -8, /* or, in all but JavaScript's frames, an untagged kind */
	FUNCTION_SLOT = -16,
	BYTECODE_SLOT = -32,
	OFFSET_SLOT = -40,
};

/* Where the interpreter holds those two, as indices in pt_regs. */
#ifdef __aarch64__
#define BYTECODE_REGISTER 20
#define OFFSET_REGISTER 19
#else
#define BYTECODE_REGISTER 3 /* r12 */
#define OFFSET_REGISTER 8   /* r9 */
#endif

#define SCRIPT_KIND_BEFORE_ID 16
#define WASM_SCRIPT (UINT64_C(3) << 32)

#define KEPT_NAME 144
#define KEPT_PATH 272

enum {
	FRAME = WALKER_FIRST_FREE,
	IS_PAST_NATIVE,
	SCRIPT,
	BYTECODE,
	OBJECT,
	SLOT,
	TYPE,
	FLAGS,
};

enum {
	NEXT_FRAME = WALKER_FIRST_LABEL,
	FIRST_RECORD,
	NEXT_RECORD,
	EXAMINE,
	HAS_SCRIPT,
	COUNTED_LOCALS,
	FIND_POSITION,
	HAS_BYTECODE,
	EMIT_FRAME,
};

#define FIELD(object, offset) AT(object, (int64_t)(offset)-V8_TAG)

/* As v8_type() does. */
static void load_type(struct walker *walker, uint8_t object)
{
	uint32_t has_map = walker_new_label(walker);

	WALKER_APPEND(walker, TRY_LOAD(8, TYPE, FIELD(object, 0), NEXT_FRAME),
		      AND(WALKER_SCRATCH, TYPE, VALUE(V8_TAG)),
		      IF_EQUAL(WALKER_SCRATCH, VALUE(V8_TAG), has_map),
		      TRY_LOAD(8, TYPE, AT(TYPE, 0), NEXT_FRAME), LABEL(has_map),
		      TRY_LOAD(2, TYPE, FIELD(TYPE, V8_MAP_TYPE), NEXT_FRAME));
}

/*
 * Where the kernel has left the rest of the stack to user space, it follows the frame pointers. By
 * the time that user space could look, young functions have moved.
 */
static void choose_frame(struct walker *walker)
{
	/* clang-format off */
	WALKER_APPEND(walker,
	LABEL(NEXT_FRAME),
		IF_NOT_EQUAL(IS_PAST_NATIVE, VALUE(0), NEXT_RECORD),
		NEXT_NATIVE(FIRST_RECORD),
		SET(FRAME, REGISTER(WALKER_FP)),
		GO_TO(EXAMINE),
	LABEL(FIRST_RECORD),
		IF_EQUAL(WALKER_HAS_COPY, VALUE(0), DONE),
		SET(IS_PAST_NATIVE, VALUE(1)),
		SET(FRAME, REGISTER(WALKER_FP)),
		GO_TO(EXAMINE),
	LABEL(NEXT_RECORD),
		ADD(WALKER_SP, FRAME, VALUE(2 * V8_WORD)),
		TRY_LOAD(8, FRAME, AT(FRAME, 0), DONE),
		IF_BELOW(FRAME, REGISTER(WALKER_SP), DONE),
	LABEL(EXAMINE),
		IF_BELOW(FRAME, AT(WALKER_ANCHOR, 1), NEXT_FRAME),
		IF_BELOW(FRAME, AT(WALKER_SP, -FUNCTION_SLOT), NEXT_FRAME));
	/* clang-format on */
}

/* A builtin has no script, and a wrapper of WebAssembly has its module's. Both keep their names. */
static void identify_function(struct walker *walker, const struct v8_layout *layout)
{
	/* clang-format off */
	WALKER_APPEND(walker,
		TRY_LOAD(8, OBJECT, AT(FRAME, CONTEXT_SLOT), NEXT_FRAME),
		AND(OBJECT, OBJECT, VALUE(V8_WORD - 1)),
		IF_NOT_EQUAL(OBJECT, VALUE(V8_TAG), NEXT_FRAME),
		TRY_LOAD(8, OBJECT, AT(FRAME, FUNCTION_SLOT), NEXT_FRAME),
		AND(TYPE, OBJECT, VALUE(V8_WORD - 1)),
		IF_NOT_EQUAL(TYPE, VALUE(V8_TAG), NEXT_FRAME),
		TRY_LOAD(8, WALKER_METHOD, FIELD(OBJECT, layout->function_shared), NEXT_FRAME));
	load_type(walker, WALKER_METHOD);
	WALKER_APPEND(walker,
		IF_NOT_EQUAL(TYPE, VALUE(layout->shared_type), NEXT_FRAME),
		TRY_LOAD(8, SCRIPT, FIELD(WALKER_METHOD, layout->shared_script), NEXT_FRAME));
	load_type(walker, SCRIPT);
	WALKER_APPEND(walker, IF_EQUAL(TYPE, VALUE(layout->script_type), HAS_SCRIPT));
	if (layout->debug_script)
		WALKER_APPEND(walker,
			IF_NOT_EQUAL(TYPE, VALUE(layout->debug_type), NEXT_FRAME),
			TRY_LOAD(8, SCRIPT, FIELD(SCRIPT, layout->debug_script), NEXT_FRAME),
			GO_TO(HAS_SCRIPT));
	WALKER_APPEND(walker,
		GO_TO(NEXT_FRAME),
	LABEL(HAS_SCRIPT),
		TRY_LOAD(8, TYPE, FIELD(SCRIPT, layout->script_id - SCRIPT_KIND_BEFORE_ID), NEXT_FRAME),
		IF_EQUAL(TYPE, VALUE(WASM_SCRIPT), NEXT_FRAME),
		TRY_LOAD(8, WALKER_CHECK, FIELD(SCRIPT, layout->script_id), NEXT_FRAME),
		TRY_LOAD(4, OBJECT, FIELD(WALKER_METHOD, layout->shared_id), NEXT_FRAME),
		XOR(WALKER_CHECK, WALKER_CHECK, REGISTER(OBJECT)),
		SET(WALKER_POSITION, VALUE(0)));
	/* clang-format on */
}

/* Keeps the start of the object in OBJECT, and its type. */
static void keep_object(struct walker *walker, uint32_t size)
{
	uint32_t end = walker_new_label(walker);

	WALKER_APPEND(walker, TRY_LOAD(8, TYPE, FIELD(OBJECT, 0), end),
		      KEEP_BYTES(size, FIELD(OBJECT, 0)),
		      KEEP_BYTES(sizeof(uint16_t), FIELD(TYPE, V8_MAP_TYPE)), LABEL(end));
}

static void keep_field(struct walker *walker, uint8_t object, uint32_t offset, uint32_t size)
{
	WALKER_APPEND(walker, TRY_LOAD(8, OBJECT, FIELD(object, offset), FIND_POSITION));
	keep_object(walker, size);
}

/* All that v8_function_find() reads, except for the source. */
static void keep_name(struct walker *walker, const struct v8_layout *layout)
{
	WALKER_APPEND(walker, IF_SEEN(FIND_POSITION), SET(OBJECT, REGISTER(WALKER_METHOD)));
	keep_object(walker, layout->shared_id + sizeof(uint32_t));
	WALKER_APPEND(walker, SET(OBJECT, REGISTER(SCRIPT)));
	keep_object(walker, layout->script_id + V8_WORD);
	keep_field(walker, SCRIPT, layout->script_name, KEPT_PATH);
	keep_field(walker, WALKER_METHOD, layout->shared_scope, layout->scope_locals);
	/* clang-format off */
	WALKER_APPEND(walker,
		TRY_LOAD(4, TYPE, FIELD(OBJECT, V8_SCOPE_LOCAL_COUNT + sizeof(uint32_t)), FIND_POSITION),
		ADD(SLOT, TYPE, REGISTER(TYPE)),
		IF_BELOW(TYPE, VALUE(V8_LISTED_LOCALS), COUNTED_LOCALS),
		ADD(SLOT, TYPE, VALUE(1)),
	LABEL(COUNTED_LOCALS),
		MULTIPLY(SLOT, SLOT, VALUE(V8_WORD)),
		ADD(SLOT, SLOT, AT(OBJECT, layout->scope_locals)),
		KEEP_BYTES(5 * V8_WORD, FIELD(SLOT, 0)));
	/* clang-format on */
	keep_field(walker, SLOT, 0, KEPT_NAME);
	keep_field(walker, SLOT, 2 * V8_WORD, KEPT_NAME);
}

/*
 * A function's data is its bytecode, or an object that starts with it. The innermost frame saves
 * its offset only when it calls, and until then the interpreter has it in a register.
 */
static void find_position(struct walker *walker, const struct v8_layout *layout)
{
	/* clang-format off */
	WALKER_APPEND(walker,
	LABEL(FIND_POSITION),
		SET(FLAGS, VALUE(0)),
		IF_BELOW(FRAME, AT(WALKER_SP, -OFFSET_SLOT), EMIT_FRAME),
		TRY_LOAD(8, BYTECODE, AT(FRAME, BYTECODE_SLOT), EMIT_FRAME),
		TRY_LOAD(8, OBJECT, FIELD(WALKER_METHOD, V8_SHARED_DATA), EMIT_FRAME),
		IF_EQUAL(OBJECT, REGISTER(BYTECODE), HAS_BYTECODE),
		AND(TYPE, BYTECODE, VALUE(V8_WORD - 1)),
		IF_NOT_EQUAL(TYPE, VALUE(V8_TAG), EMIT_FRAME),
		TRY_LOAD(8, SLOT, FIELD(OBJECT, V8_WORD), EMIT_FRAME),
		IF_EQUAL(SLOT, REGISTER(BYTECODE), HAS_BYTECODE),
		TRY_LOAD(8, SLOT, FIELD(OBJECT, layout->code_data), EMIT_FRAME),
		IF_NOT_EQUAL(SLOT, REGISTER(BYTECODE), EMIT_FRAME),
	LABEL(HAS_BYTECODE),
		SET(FLAGS, VALUE(V8_FRAME_IS_PROVEN)),
		TRY_LOAD(8, SLOT, AT(FRAME, OFFSET_SLOT), EMIT_FRAME),
		AND(TYPE, SLOT, VALUE(UINT32_MAX)),
		IF_NOT_EQUAL(TYPE, VALUE(0), EMIT_FRAME),
		SHIFT_RIGHT(WALKER_POSITION, SLOT, VALUE(32)),
		THREAD_REGISTER(SLOT, REGISTER_FP),
		IF_NOT_EQUAL(SLOT, REGISTER(FRAME), EMIT_FRAME),
		THREAD_REGISTER(SLOT, BYTECODE_REGISTER),
		IF_NOT_EQUAL(SLOT, REGISTER(BYTECODE), EMIT_FRAME),
		THREAD_REGISTER(SLOT, OFFSET_REGISTER),
		SUBTRACT(TYPE, SLOT, VALUE(layout->bytecode_start - V8_TAG)),
		TRY_LOAD(4, OBJECT, FIELD(BYTECODE, V8_ARRAY_LENGTH + sizeof(uint32_t)), EMIT_FRAME),
		IF_BELOW(OBJECT, REGISTER(TYPE), EMIT_FRAME),
		SET(WALKER_POSITION, REGISTER(SLOT)));
	/* clang-format on */
}

void v8_write_walker(struct walker *walker, const struct v8_layout *layout)
{
	uint32_t is_late = walker_new_label(walker);
	uint32_t has_flags = walker_new_label(walker);

	choose_frame(walker);
	identify_function(walker, layout);
	keep_name(walker, layout);
	find_position(walker, layout);
	/* clang-format off */
	WALKER_APPEND(walker,
	LABEL(EMIT_FRAME),
		/* Only the kernel knows the thread pointer. */
		IF_EQUAL(WALKER_THREAD_POINTER, VALUE(0), is_late),
		SET(FLAGS, VALUE(V8_FRAME_IS_PROVEN)),
	LABEL(is_late),
		TRY_LOAD(8, OBJECT, FIELD(SCRIPT, layout->script_source), has_flags),
		TRY_LOAD(4, OBJECT, FIELD(OBJECT, V8_STRING_LENGTH), has_flags),
		MULTIPLY(OBJECT, OBJECT, VALUE(V8_FRAME_LENGTH_UNIT)),
		ADD(FLAGS, FLAGS, REGISTER(OBJECT)),
	LABEL(has_flags),
		SET(WALKER_ANCHOR, REGISTER(FRAME)),
		EMIT(REGISTER(FLAGS)),
		GO_TO(NEXT_FRAME));
	/* clang-format on */
}
