#include "runtimes/jvm/reader.h"

#include "common/arch.h"
#include "runtimes/jvm/methods.h"
#include "runtimes/jvm/rules.h"
#include "runtimes/jvm/scopes.h"

#define MAX_STUB_NAME 128
/* Fewer in a row can be blobs that were being made or freed. */
#define FAILURES_OF_DAMAGE 32
/* Of the frames that the kernel has unwound, whose code is known already, and of those beyond. */
#define NEAR_WITNESSES 12
#define FAR_WITNESSES 128

/* Slots of an interpreted frame from its frame pointer, and registers by their place in pt_regs. */
#define RETURN_SLOT 8
#define SENDER_SP_SLOT (-8)
#define METHOD_SLOT (-24)
#define BYTECODE_SLOT (ARCH_HOST == ARCH_X86_64 ? -64 : -72)
#define BYTECODE_REGISTER (ARCH_HOST == ARCH_X86_64 ? 2 : 22) /* r13, x22 */
#define METHOD_REGISTER (ARCH_HOST == ARCH_X86_64 ? 5 : 12)   /* rbx, x12 */

struct hotspot {
	struct hotspot_layout layout;
	struct code_heaps heaps;
	uint64_t queue; /* of the interpreter's pieces */
	uint64_t interpreter;
	uint32_t failures; /* to read a blob of code, since the last success */
};

enum {
	INTERPRETER_START,
	INTERPRETER_QUEUE,
	FIRST_HEAP_PARAMETER,
};

_Static_assert(FIRST_HEAP_PARAMETER + 1 + MAX_CODE_HEAPS <= WALKER_PARAMETERS, "the heaps fit");

enum {
	INTERPRETER_SIZE = FIRST_FREE_OF_METHODS,
	WITNESSES,   /* how many more are wanted */
	FRAME_FLAGS, /* of interpreted frames; they are only witnesses beyond the kernel's frames */
	BLOB,
	BYTECODES,
};

enum {
	NEXT_FRAME = WALKER_FIRST_LABEL,
	FRAME,
	GO_BEYOND,
	STEP_BEYOND,
	HAS_CALLER,
	NOT_JAVA,
	BY_FRAME_POINTER,
	INTERPRETED,
	HAS_METHOD,
	FROM_SLOT,
	HAS_POSITION,
	UNREADABLE,
	EMIT_INTERPRETED,
	HAS_CALLER_SP,
};

/*
 * Where the kernel's rules end, the walker goes on by itself to collect witnesses for the frames
 * that user space will find. A wrong step there costs nothing, as a witness is true of its address.
 */
static void append_native_frames(struct walker *walker, const struct hotspot *jvm)
{
	const struct hotspot_layout *layout = &jvm->layout;
	uint64_t code_size = jvm->heaps.items[jvm->heaps.count - 1].end - jvm->heaps.items[0].start;

	walker->parameters[INTERPRETER_START] = jvm->interpreter;
	walker->parameters[INTERPRETER_QUEUE] = jvm->queue;
	/* clang-format off */
	WALKER_APPEND(walker,
		LOAD32(INTERPRETER_SIZE, AT(PARAMETER(INTERPRETER_QUEUE), layout->queue.end)),
		SET(FRAME_FLAGS, VALUE(MANAGED_ENDS_CALL | MANAGED_REPLACES)),
		/* User space has no thread pointer, and comes too late to be a witness. */
		IF_EQUAL(WALKER_THREAD_POINTER, VALUE(0), NEXT_FRAME),
		SET(WITNESSES, VALUE(NEAR_WITNESSES)),
	LABEL(NEXT_FRAME),
		NEXT_NATIVE(GO_BEYOND),
		GO_TO(FRAME),
	LABEL(GO_BEYOND),
		IF_EQUAL(WALKER_HAS_COPY, VALUE(0), DONE),
		SET(FRAME_FLAGS, VALUE(MANAGED_IS_WITNESS)),
		SET(WITNESSES, VALUE(FAR_WITNESSES)),
		SET(WALKER_PC, REGISTER(WALKER_COPY_PC)),
		SET(WALKER_SP, REGISTER(WALKER_COPY_SP)),
		SET(WALKER_FP, REGISTER(WALKER_COPY_FP)),
		GO_TO(FRAME),
	LABEL(STEP_BEYOND),
		IF_EQUAL(WITNESSES, VALUE(0), DONE),
		SUBTRACT(WALKER_PC, WALKER_PC, VALUE(1)),
		SET(WALKER_NATIVE_COUNT, VALUE(0)),
	LABEL(FRAME),
		SUBTRACT(BLOB, WALKER_PC, REGISTER(PARAMETER(INTERPRETER_START))),
		IF_BELOW(BLOB, REGISTER(INTERPRETER_SIZE), INTERPRETED),
		IF_EQUAL(WITNESSES, VALUE(0), NEXT_FRAME));
	code_heaps_append_search(walker, &jvm->heaps, layout, FIRST_HEAP_PARAMETER, BLOB, NOT_JAVA);
	WALKER_APPEND(walker,
		SET(WALKER_METHOD, REGISTER(WALKER_PC)),
		EMIT(VALUE(MANAGED_IS_WITNESS)),
		SUBTRACT(WITNESSES, WITNESSES, VALUE(1)),
		IF_NOT_EQUAL(FRAME_FLAGS, VALUE(MANAGED_IS_WITNESS), NEXT_FRAME),
		TRY_LOAD(4, BLOB, AT(BLOB, layout->blob.frame_size), BY_FRAME_POINTER),
		MULTIPLY(BLOB, BLOB, VALUE(sizeof(uint64_t))),
		IF_EQUAL(BLOB, VALUE(0), BY_FRAME_POINTER),
		ADD(WALKER_SP, WALKER_SP, REGISTER(BLOB)),
		TRY_LOAD(8, WALKER_PC, AT(WALKER_SP, -8), BY_FRAME_POINTER),
		/* In a prologue that was no return address, and the frame pointer is the caller's. */
		SUBTRACT(BLOB, WALKER_PC, REGISTER(PARAMETER(FIRST_HEAP_PARAMETER))),
		IF_BELOW(BLOB, VALUE(code_size), HAS_CALLER),
		GO_TO(BY_FRAME_POINTER),
	LABEL(HAS_CALLER),
		TRY_LOAD(8, WALKER_FP, AT(WALKER_SP, -16), DONE),
		GO_TO(STEP_BEYOND),
	LABEL(NOT_JAVA),
		IF_NOT_EQUAL(FRAME_FLAGS, VALUE(MANAGED_IS_WITNESS), NEXT_FRAME),
	LABEL(BY_FRAME_POINTER),
		/* The JVM keeps frame pointers. Under code that does not, this may be a Java frame's. */
		IF_EQUAL(WITNESSES, VALUE(0), DONE),
		SET(WALKER_NATIVE_COUNT, VALUE(0)));
	/* clang-format on */
}

/* The running frame keeps its bytecode pointer in a register, and stores it only for a call. */
static void append_interpreted_frame(struct walker *walker, const struct hotspot_layout *layout)
{
	/* clang-format off */
	WALKER_APPEND(walker,
	LABEL(INTERPRETED),
		SET(WALKER_ANCHOR, REGISTER(WALKER_SP)),
		TRY_LOAD(8, WALKER_METHOD, AT(WALKER_FP, METHOD_SLOT), UNREADABLE),
		IF_NOT_EQUAL(WALKER_NATIVE_COUNT, VALUE(1), HAS_METHOD),
		IF_BELOW(WALKER_SP, AT(WALKER_FP, METHOD_SLOT + 1), HAS_METHOD),
		THREAD_REGISTER(WALKER_METHOD, METHOD_REGISTER),
	LABEL(HAS_METHOD));
	java_method_append_check(walker, layout, UNREADABLE);
	WALKER_APPEND(walker,
		SET(BYTECODES, AT(CONST_METHOD, layout->const_method.size_of)),
		IF_NOT_EQUAL(WALKER_NATIVE_COUNT, VALUE(1), FROM_SLOT),
		THREAD_REGISTER(WALKER_POSITION, BYTECODE_REGISTER),
		SUBTRACT(WALKER_POSITION, WALKER_POSITION, REGISTER(BYTECODES)),
		IF_BELOW(WALKER_POSITION, REGISTER(CODE_SIZE), HAS_POSITION),
	LABEL(FROM_SLOT),
		TRY_LOAD(8, WALKER_POSITION, AT(WALKER_FP, BYTECODE_SLOT), UNREADABLE),
		SUBTRACT(WALKER_POSITION, WALKER_POSITION, REGISTER(BYTECODES)),
		IF_BELOW(WALKER_POSITION, REGISTER(CODE_SIZE), HAS_POSITION),
		SET(WALKER_POSITION, VALUE(NO_BYTECODE)),
	LABEL(HAS_POSITION),
		IF_SEEN(EMIT_INTERPRETED));
	java_method_append_keeping(walker, layout, EMIT_INTERPRETED);
	WALKER_APPEND(walker,
		GO_TO(EMIT_INTERPRETED),
	LABEL(UNREADABLE),
		SET(WALKER_METHOD, VALUE(0)),
	LABEL(EMIT_INTERPRETED),
		EMIT(REGISTER(FRAME_FLAGS)),
		IF_NOT_EQUAL(FRAME_FLAGS, VALUE(MANAGED_IS_WITNESS), NEXT_FRAME),
		SUBTRACT(WITNESSES, WITNESSES, VALUE(1)),
		TRY_LOAD(8, WALKER_PC, AT(WALKER_FP, RETURN_SLOT), DONE),
		SET(WALKER_SP, AT(WALKER_FP, RETURN_SLOT + 8)),
		IF_EQUAL(WALKER_METHOD, VALUE(0), HAS_CALLER_SP),
		TRY_LOAD(8, WALKER_SP, AT(WALKER_FP, SENDER_SP_SLOT), DONE),
	LABEL(HAS_CALLER_SP),
		TRY_LOAD(8, WALKER_FP, REGISTER(WALKER_FP), DONE),
		GO_TO(STEP_BEYOND));
	/* clang-format on */
}

static struct target_error *open_jvm(void *state, const struct runtime_image *image,
				     struct memory *memory, struct walker *walker)
{
	struct hotspot *jvm = state;

	memory_start_caching(memory);

	struct target_error *error = hotspot_layout_read(&jvm->layout, image, memory);

	memory_stop_caching(memory);
	TRY_TARGET(error);
	jvm->queue = memory_u64(memory, jvm->layout.globals.interpreter);
	jvm->interpreter = memory_u64(memory, jvm->queue + jvm->layout.queue.buffer);
	if (!code_heaps_read(&jvm->heaps, &jvm->layout, memory) ||
	    !code_heaps_find(&jvm->heaps, &jvm->layout, memory, jvm->interpreter))
		return target_error_create(0, "its Java methods are not shown, as its code cache "
					      "is damaged, or not laid out as HotSpot's");
	append_native_frames(walker, jvm);
	append_interpreted_frame(walker, &jvm->layout);
	return NULL;
}

static bool find_method(const struct hotspot *jvm, struct memory *memory, const struct blob *blob,
			struct runtime_code *code)
{
	CLEANUP(java_method_deinit) struct java_method method = {};

	if (!java_method_read(&method, &jvm->layout, memory, blob->method))
		return false;
	buffer_printf(&code->name, "%.*s", MAX_MANAGED_NAME, (char *)method.name.data);
	code->variant = blob->tier;
	code->is_described = true;
	add_method_rules(blob, memory, code);
	return true;
}

static bool find_stubs(const struct hotspot *jvm, struct memory *memory, const struct blob *blob,
		       struct runtime_code *code)
{
	uint64_t call_stub = memory_u64(memory, jvm->layout.globals.call_stub_return);

	if (!memory_string(memory, blob->name, MAX_STUB_NAME, &code->name) || code->name.failed)
		return false;
	code->is_described = call_stub - code->start < code->size;
	add_stub_rules(blob, (char *)code->name.data, &jvm->layout, memory, code);
	return true;
}

static bool is_present(void *state, struct memory *memory, const struct code_identity *identity)
{
	const struct hotspot *jvm = state;
	struct blob blob;

	return blob_read(&blob, &jvm->layout, memory, identity->method) &&
	       blob.check == identity->check;
}

static bool read_code(struct hotspot *jvm, struct memory *memory, uint64_t start, uint64_t address,
		      struct runtime_code *code)
{
	const struct hotspot_layout *layout = &jvm->layout;
	struct blob blob;

	if (!blob_read(&blob, layout, memory, start) || address - blob.code_start >= blob.code_size)
		return false;
	code->identity = (struct code_identity){ start, blob.check };
	if (jvm->interpreter - blob.code_start < blob.code_size) {
		code->start = jvm->interpreter;
		code->size = memory_u32(memory, jvm->queue + layout->queue.end);
		code->is_permanent = true;
		buffer_printf(&code->name, "Interpreter");
		return add_interpreter_rules(layout, memory, code);
	}
	code->start = blob.code_start;
	code->size = blob.code_size;
	/* The blob may have been freed while it was read. */
	return (blob.method ? find_method : find_stubs)(jvm, memory, &blob, code) &&
	       is_present(jvm, memory, &code->identity);
}

static bool find_code(void *state, struct memory *memory, uint64_t address, uint64_t time,
		      struct runtime_code *code)
{
	struct hotspot *jvm = state;
	uint64_t start = code_heaps_find(&jvm->heaps, &jvm->layout, memory, address);

	(void)time;
	if (!start)
		return false;
	jvm->failures = read_code(jvm, memory, start, address, code) ? 0 : jvm->failures + 1;
	if (jvm->failures == FAILURES_OF_DAMAGE)
		target_report(memory->target,
			      target_error_create(0, "some of its Java methods are unnamed, as the "
						     "runtime's tables are damaged"));
	return !jvm->failures;
}

static bool describe_compiled(const struct hotspot *jvm, struct memory *memory,
			      const struct managed_frame *frame, struct frame_names *names)
{
	struct blob blob;

	if (!blob_read(&blob, &jvm->layout, memory, frame->method) || blob.check != frame->check)
		return false;
	if (!blob.method) {
		frame_names_add(names, "call_stub", "", 0);
		return blob.code_start + frame->position + 1 ==
		       memory_u64(memory, jvm->layout.globals.call_stub_return);
	}
	names->variant = blob.tier;
	/* A class is freed only after its code, so code that is still there vouches for it. */
	return scopes_describe(&blob, &jvm->layout, memory, frame->position, names) &&
	       blob_read(&blob, &jvm->layout, memory, frame->method) && blob.check == frame->check;
}

static bool describe(const void *state, struct memory *memory, const struct managed_frame *frame,
		     struct frame_names *names)
{
	CLEANUP(java_method_deinit) struct java_method method = {};
	const struct hotspot *jvm = state;

	if (frame->flags & MANAGED_IS_COMPILED)
		return describe_compiled(jvm, memory, frame, names);
	if (!java_method_read(&method, &jvm->layout, memory, frame->method) ||
	    method.check != frame->check)
		return false;
	names->variant = "interpreted";
	java_method_add_frame(&method, &jvm->layout, memory, frame->position, names);
	return true;
}

static bool name_type(const void *state, struct memory *memory, uint64_t type, struct buffer *out)
{
	return java_class_name(&((const struct hotspot *)state)->layout, memory, type, out);
}

const struct stack_reader jvm_reader = {
	.markers = (const char *const[]){ "gHotSpotVMStructs", NULL },
	.state_size = sizeof(struct hotspot),
	.follows_native_frames = true,
	.open = open_jvm,
	.code = &(const struct code_reader){ .find = find_code,
					     .is_present = is_present,
					     .expects_witnesses = true },
	.name_type = name_type,
	.describe = describe,
};
