#include "runtimes/mono/interpreter/reader.h"

#include <errno.h>

#include "common/cleanup.h"
#include "runtimes/mono/attach/discover.h"
#include "runtimes/mono/attach/names.h"
#include "runtimes/mono/interpreter/evaluator.h"

#define FRAME_CALLER 0
#define FRAME_METHOD 8 /* the interpreter's, which starts with Mono's */
/*
 * Mono 6.12 runs many calls in one evaluator. It orders their frames by this word: an address in
 * the evaluator's native frame, or the caller's word less 1. In 6.8 it is an even address on the
 * heap.
 */
#define FRAME_RANK 40
#define MAX_NATIVE_FRAME (64 << 10)
#define HASHED_NAME 16
#define START_TIME (10 * SECOND)

enum {
	FRAME = WALKER_FIRST_FREE,
	LAST_FRAME,
	RANK,
	WORD,
	SIZE,
};

enum {
	NEXT_EVALUATOR = WALKER_FIRST_LABEL,
	NEXT_FRAME,
	SAME_CALL,
	ENDS_CALL,
};

static void write_walker(const struct mono_layout *layout, const struct mono_evaluator *evaluator,
			 const struct runtime_image *image, struct walker *walker)
{
	uint8_t base = evaluator->is_from_fp ? WALKER_FP : WALKER_SP;

	/* clang-format off */
	WALKER_APPEND(walker,
	LABEL(NEXT_EVALUATOR),
		NEXT_NATIVE(DONE),
		SUBTRACT(WORD, WALKER_PC, IN_IMAGE(image, evaluator->slot_filled)),
		SET(SIZE, VALUE(evaluator->code.end - evaluator->slot_filled - 1)),
		IF_BELOW(SIZE, REGISTER(WORD), NEXT_EVALUATOR),
		SET(WALKER_ANCHOR, REGISTER(WALKER_SP)),
		LOAD64(FRAME, AT(base, evaluator->slot)),
		/* An epilogue has restored the caller's frame pointer. */
		IF_EQUAL(FRAME, REGISTER(LAST_FRAME), NEXT_EVALUATOR),
		SET(LAST_FRAME, REGISTER(FRAME)),
		/* User space has no thread pointer, and is too late for frames that are off the stack. */
		IF_NOT_EQUAL(WALKER_THREAD_POINTER, VALUE(0), NEXT_FRAME),
		SUBTRACT(WORD, FRAME, REGISTER(base)),
		IF_BELOW(WORD, VALUE(MAX_NATIVE_FRAME), NEXT_FRAME),
		GO_TO(FAIL),
	LABEL(NEXT_FRAME),
		/* While a method is being prepared, the slot may still hold anything. */
		TRY_LOAD(8, WORD, AT(FRAME, FRAME_METHOD), NEXT_EVALUATOR),
		TRY_LOAD(8, WALKER_METHOD, AT(WORD, 0), NEXT_EVALUATOR),
		TRY_LOAD(8, WALKER_CHECK, AT(WALKER_METHOD, layout->method_class), NEXT_EVALUATOR),
		TRY_LOAD(8, WORD, AT(WALKER_METHOD, layout->method_name), NEXT_EVALUATOR),
		SET(SIZE, VALUE(HASHED_NAME)),
		TRY_HASH(WALKER_CHECK, SIZE, AT(WORD, 0), NEXT_EVALUATOR),
		LOAD64(RANK, AT(FRAME, FRAME_RANK)),
		LOAD64(FRAME, AT(FRAME, FRAME_CALLER)),
		TRY_LOAD(8, WORD, AT(FRAME, FRAME_RANK), ENDS_CALL),
		IF_EQUAL(WORD, AT(RANK, 1), SAME_CALL),
		IF_BELOW(RANK, REGISTER(WALKER_SP), ENDS_CALL),
		IF_BELOW(RANK, AT(base, evaluator->frame_size), SAME_CALL),
		GO_TO(ENDS_CALL),
	LABEL(SAME_CALL),
		EMIT(VALUE(0)),
		GO_TO(NEXT_FRAME),
	LABEL(ENDS_CALL),
		EMIT(VALUE(MANAGED_ENDS_CALL)),
		GO_TO(NEXT_EVALUATOR));
	/* clang-format on */
}

static struct target_error *unknown_build(const char *cause)
{
	return target_error_create(
		0, "its interpreted methods are not shown, as this build of Mono is not known: %s",
		cause);
}

static struct target_error *open_interpreter(void *state, const struct runtime_image *image,
					     struct memory *memory, struct walker *walker)
{
	struct mono_layout *layout = state;
	struct mono_evaluator evaluator = {};
	OWNED(error) error = mono_layout_find_globals(layout, memory, image_extent(image).start);

	if (!error && !memory_u64(memory, layout->root_domain))
		return target_error_create(EAGAIN, "Mono is starting");
	if (!memory_u32(memory, image_export(image, "mono_use_interpreter").start))
		return NULL;
	if (error)
		return unknown_build(error->message);
	if ((error = mono_layout_find_fields(layout, memory)))
		return clock_now() - memory->target->birth_time < START_TIME
			       ? target_error_create(EAGAIN, "Mono is starting")
			       : unknown_build(error->message);
	if (!mono_find_evaluator(image, &evaluator))
		return unknown_build("its evaluator was not found");
	write_walker(layout, &evaluator, image, walker);
	return NULL;
}

static bool describe(const void *state, struct memory *memory, const struct managed_frame *frame,
		     struct frame_names *names)
{
	const struct mono_layout *layout = state;
	CLEANUP(buffer_deinit) struct buffer name = {};
	bool is_dynamic;

	if (!mono_name_method(layout, memory, frame->method, &name, &is_dynamic))
		return false;
	/* A dynamic method may have been freed since the sample. */
	if (walker_hash_target(memory_u64(memory, frame->method + layout->method_class), memory,
			       memory_u64(memory, frame->method + layout->method_name),
			       HASHED_NAME) != frame->check)
		return false;
	frame_names_add(names, (char *)name.data, "", 0);
	return true;
}

const struct stack_reader mono_interpreter_reader = {
	.markers = (const char *const[]){ "mono_ee_interp_init", NULL },
	.state_size = sizeof(struct mono_layout),
	.follows_native_frames = true,
	.is_seldom_needed = true,
	.open = open_interpreter,
	.describe = describe,
};
