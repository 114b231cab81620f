/* CPython 3.11 on x86-64 with glibc. */
#include "runtimes/python/reader.h"

#include <errno.h>

enum {
	FRAME = WALKER_FIRST_FREE,
	C_FRAME,
	SCRATCH
};
enum {
	NEXT_FRAME = WALKER_FIRST_LABEL,
	ENDS_CALL
};

static struct target_error *open_python(void *state, const struct runtime_image *image,
					struct memory *memory, struct walker *walker)
{
	uint64_t runtime = image_export(image, "_PyRuntime").start;

	(void)state;
	if (memory_u32(memory, image_export(image, "Py_Version").start) >> 16 != 0x030b)
		return target_error_create(0, "this build of Python is not known");
	if (!memory_u32(memory, runtime + 592))
		return target_error_create(EAGAIN, "Python is starting");
	WALKER_APPEND(walker,
		      LOAD64(SCRATCH, AT(WALKER_THREAD_POINTER,
					 0x318 + 16 * memory_u32(memory, runtime + 596))),
		      IF_EQUAL(SCRATCH, VALUE(0), DONE), LOAD64(C_FRAME, AT(SCRATCH, 56)),
		      LOAD64(FRAME, AT(C_FRAME, 8)), LABEL(NEXT_FRAME),
		      IF_EQUAL(FRAME, VALUE(0), DONE), LOAD64(WALKER_METHOD, AT(FRAME, 32)),
		      LOAD64(WALKER_CHECK, AT(WALKER_METHOD, 128)), LOAD8(SCRATCH, AT(FRAME, 68)),
		      LOAD64(FRAME, AT(FRAME, 48)), SET(WALKER_ANCHOR, REGISTER(C_FRAME)),
		      EMIT(REGISTER(SCRATCH)), IF_EQUAL(SCRATCH, VALUE(0), NEXT_FRAME),
		      LOAD64(C_FRAME, AT(C_FRAME, 16)), GO_TO(NEXT_FRAME));
	return NULL;
}

static bool describe(const void *state, struct memory *memory, const struct managed_frame *frame,
		     struct frame_names *names)
{
	CLEANUP(buffer_deinit) struct buffer name = {};
	CLEANUP(buffer_deinit) struct buffer file = {};

	(void)state;
	if (memory_u64(memory, frame->method + 128) != frame->check ||
	    !memory_string(memory, frame->check + 48, MAX_MANAGED_NAME, &name) ||
	    !memory_string(memory, memory_u64(memory, frame->method + 112) + 48, MAX_MANAGED_NAME,
			   &file))
		return false;
	frame_names_add(names, (char *)name.data, (char *)file.data,
			memory_u32(memory, frame->method + 72));
	return true;
}

const struct stack_reader python_reader = {
	.markers = (const char *const[]){ "_PyRuntime", NULL },
	.open = open_python,
	.describe = describe,
};
