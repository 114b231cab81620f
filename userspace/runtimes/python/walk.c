#include "runtimes/python/walk.h"

#include "runtimes/reader/thread_local.h"

#define GETTER "PyGILState_GetThisThreadState"
#define FIRST_SHIM_OWNER 3
#define MAX_EMPTY_CALLS 256
#define POINTER_TAGS 3

enum {
	THREAD = WALKER_FIRST_FREE,
	FRAME,
	CODE_TYPE,
	FIXED_SIZE,
	FLAGS,
	OBJECT,
	SIZE,
	WORD,
	NAME_HASH,
	HASHED_FILE,
	FILE_HASH,
	EMPTY_CALLS,
};

enum {
	HAS_THREAD = WALKER_FIRST_LABEL,
	NEXT_FRAME,
	IS_CODE,
	HAS_FILE_HASH,
	HAS_CHECK,
	SHARES_BYTECODE,
	HAS_POSITION,
	IS_KEPT,
	AT_SHIM,
	ENDS_CALL,
	SKIP_SHIM,
};

/* The Py_tss_t is the last field of _PyRuntime that the getter uses: a flag, and then the key. */
static uint64_t find_key(const struct runtime_image *image)
{
	struct extent runtime = image_export(image, "_PyRuntime");
	uint64_t addresses[16];
	uint64_t last = 0;

	for (size_t i = image_references(image, GETTER, addresses, ARRAY_SIZE(addresses)); i--;) {
		if (addresses[i] > runtime.start && addresses[i] < runtime.end)
			last = max_u64(last, addresses[i]);
	}
	return last - last % sizeof(uint64_t);
}

/* Until 3.11 the key stays with a thread's first interpreter, whichever one it is running. */
static void prefer_gil_holder(const struct python_layout *layout, const struct runtime_image *image,
			      uint64_t key, struct walker *walker)
{
	uint64_t holder = key - (layout->minor == 8 ? 24 : 16);

	WALKER_APPEND(walker, LOAD64(OBJECT, IN_IMAGE(image, holder)),
		      IF_EQUAL(OBJECT, REGISTER(THREAD), HAS_THREAD),
		      IF_EQUAL(OBJECT, VALUE(0), HAS_THREAD),
		      TRY_LOAD(8, WORD, AT(OBJECT, layout->thread.id), HAS_THREAD),
		      LOAD64(SIZE, AT(THREAD, layout->thread.id)),
		      IF_NOT_EQUAL(WORD, REGISTER(SIZE), HAS_THREAD), SET(THREAD, REGISTER(OBJECT)),
		      LABEL(HAS_THREAD));
}

/* This state is the one that stays set while the thread has released the GIL. */
static struct target_error *find_thread(const struct python_layout *layout,
					const struct runtime_image *image, struct memory *memory,
					struct walker *walker)
{
	struct thread_local variable;
	uint64_t key = 0;

	if (layout->minor >= 15 && thread_local_from_function(image, GETTER, &variable)) {
		TRY_TARGET(walker_load_thread_local(walker, memory, &variable, THREAD));
	} else if ((key = find_key(image))) {
		WALKER_APPEND(walker, LOAD64(THREAD, IN_IMAGE(image, key)),
			      AND(WORD, THREAD, VALUE(UINT32_MAX)), IF_EQUAL(WORD, VALUE(0), DONE),
			      SHIFT_RIGHT(THREAD, THREAD, VALUE(32)));
		TRY_TARGET(walker_load_pthread_key(walker, memory, THREAD));
	} else {
		return target_error_create(0, "its Python functions are not shown, as this build "
					      "finds its threads in an unknown way; use an "
					      "optimised build");
	}
	WALKER_APPEND(walker, IF_EQUAL(THREAD, VALUE(0), DONE));
	if (layout->thread.id)
		prefer_gil_holder(layout, image, key, walker);
	return NULL;
}

/* A program that embeds Python may hold its own copy of the type, with the same name in it. */
static void load_code(const struct python_layout *layout, const struct runtime_image *image,
		      struct walker *walker)
{
	uint64_t type_name = layout->header + sizeof(uint64_t);

	WALKER_APPEND(
		walker, LOAD64(OBJECT, AT(FRAME, layout->frame.code)),
		AND(OBJECT, OBJECT, VALUE(~POINTER_TAGS)),
		IF_EQUAL(OBJECT, REGISTER(WALKER_METHOD), HAS_CHECK), /* a recursive call */
		SET(WALKER_METHOD, REGISTER(OBJECT)),
		LOAD64(OBJECT, AT(WALKER_METHOD, layout->header - sizeof(uint64_t))),
		IF_EQUAL(OBJECT, REGISTER(CODE_TYPE), IS_CODE), LOAD64(WORD, AT(OBJECT, type_name)),
		LOAD64(SIZE, IN_IMAGE(image, image_export(image, "PyCode_Type").start + type_name)),
		IF_NOT_EQUAL(WORD, REGISTER(SIZE), FAIL), SET(CODE_TYPE, REGISTER(OBJECT)),
		LABEL(IS_CODE), SET(WALKER_CHECK, VALUE(0)), SET(FLAGS, VALUE(0)),
		HASH(WALKER_CHECK, FIXED_SIZE, AT(WALKER_METHOD, layout->code.first_line)));
}

/* A string in a page that is not in memory is an old one, so the check can do without it. */
static void hash_string(const struct python_layout *layout, uint8_t into, uint64_t seed,
			struct walker *walker)
{
	uint32_t is_ascii = walker_new_label(walker);
	uint32_t is_short = walker_new_label(walker);

	WALKER_APPEND(walker, SET(into, VALUE(seed)),
		      TRY_LOAD(8, SIZE, AT(OBJECT, layout->header), HAS_CHECK),
		      TRY_LOAD(1, WORD, AT(OBJECT, layout->header + 16), HAS_CHECK),
		      SHIFT_RIGHT(WORD, WORD, VALUE(layout->kind_bit)),
		      AND(WALKER_SCRATCH, WORD, VALUE(PYTHON_IS_ASCII)),
		      IF_NOT_EQUAL(WALKER_SCRATCH, VALUE(0), is_ascii),
		      AND(WORD, WORD, VALUE(PYTHON_KIND_MASK)),
		      MULTIPLY(SIZE, SIZE, REGISTER(WORD)),
		      SET(OBJECT, AT(OBJECT, layout->wide_header - layout->ascii_header)),
		      LABEL(is_ascii), IF_BELOW(SIZE, VALUE(WALKER_HASHED_BYTES), is_short),
		      ADD(OBJECT, OBJECT, AT(SIZE, -WALKER_HASHED_BYTES)), LABEL(is_short),
		      TRY_HASH(into, SIZE, AT(OBJECT, layout->ascii_header), HAS_CHECK));
}

static void hash_names(const struct python_layout *layout, struct walker *walker)
{
	WALKER_APPEND(walker, LOAD64(OBJECT, AT(WALKER_METHOD, layout->code.name)));
	hash_string(layout, NAME_HASH, PYTHON_NAME_SEED, walker);
	WALKER_APPEND(walker, LOAD64(OBJECT, AT(WALKER_METHOD, layout->code.file)),
		      IF_EQUAL(OBJECT, REGISTER(HASHED_FILE), HAS_FILE_HASH),
		      SET(WALKER_OTHER_SCRATCH, REGISTER(OBJECT)), SET(HASHED_FILE, VALUE(0)));
	hash_string(layout, FILE_HASH, PYTHON_FILE_SEED, walker);
	WALKER_APPEND(walker, SET(HASHED_FILE, REGISTER(WALKER_OTHER_SCRATCH)),
		      LABEL(HAS_FILE_HASH), XOR(WALKER_CHECK, WALKER_CHECK, REGISTER(NAME_HASH)),
		      XOR(WALKER_CHECK, WALKER_CHECK, REGISTER(FILE_HASH)),
		      SET(FLAGS, VALUE(PYTHON_HASHES_NAMES)));
}

static void load_position(const struct python_layout *layout, struct walker *walker)
{
	if (layout->minor <= 10) {
		WALKER_APPEND(walker,
			      LOAD32(WALKER_POSITION, AT(FRAME, layout->frame.instruction)));
		return;
	}
	WALKER_APPEND(walker, LOAD64(WALKER_POSITION, AT(FRAME, layout->frame.instruction)));
	/* The copies are a count and then pointers, and the first is the object's own bytecode. */
	if (layout->frame.copy_index)
		WALKER_APPEND(walker, LOAD32(WORD, AT(FRAME, layout->frame.copy_index)),
			      IF_EQUAL(WORD, VALUE(0), SHARES_BYTECODE),
			      MULTIPLY(WORD, WORD, VALUE(sizeof(uint64_t))),
			      LOAD64(OBJECT, AT(WALKER_METHOD, layout->code.copies)),
			      ADD(OBJECT, OBJECT, REGISTER(WORD)),
			      LOAD64(OBJECT, AT(OBJECT, sizeof(uint64_t))),
			      SUBTRACT(WALKER_POSITION, WALKER_POSITION, REGISTER(OBJECT)),
			      GO_TO(HAS_POSITION), LABEL(SHARES_BYTECODE));
	WALKER_APPEND(
		walker,
		SUBTRACT(WALKER_POSITION, WALKER_POSITION, AT(WALKER_METHOD, layout->code.size)),
		LABEL(HAS_POSITION));
}

static void keep_object(const struct python_layout *layout, uint32_t field, uint32_t item_size,
			struct walker *walker)
{
	uint32_t is_absent = walker_new_label(walker);

	WALKER_APPEND(walker, LOAD64(OBJECT, AT(WALKER_METHOD, field)),
		      TRY_LOAD(8, SIZE, AT(OBJECT, layout->header), is_absent),
		      MULTIPLY(SIZE, SIZE, VALUE(item_size)),
		      ADD(SIZE, SIZE, VALUE(layout->wide_header + sizeof(uint64_t))),
		      KEEP(SIZE, AT(OBJECT, 0)), LABEL(is_absent));
}

/* Sets all that is emitted for FRAME, but the anchor and whether it ends a call. */
static void read_frame(const struct python_layout *layout, const struct runtime_image *image,
		       struct walker *walker)
{
	load_code(layout, image, walker);
	if (layout->minor <= 11)
		hash_names(layout, walker);
	WALKER_APPEND(walker, LABEL(HAS_CHECK));
	load_position(layout, walker);
	WALKER_APPEND(walker, IF_SEEN(IS_KEPT));
	keep_object(layout, layout->code.name, sizeof(uint32_t), walker);
	keep_object(layout, layout->code.file, sizeof(uint32_t), walker);
	keep_object(layout, layout->code.line_table, 1, walker);
	WALKER_APPEND(
		walker,
		KEEP_BYTES(python_fixed_size(layout), AT(WALKER_METHOD, layout->code.first_line)),
		LABEL(IS_KEPT));
}

/* Until 3.10, each frame has an evaluator to itself. */
static void follow_frame_objects(const struct python_layout *layout,
				 const struct runtime_image *image, struct walker *walker)
{
	WALKER_APPEND(walker, LOAD64(FRAME, AT(THREAD, layout->thread.top)), LABEL(NEXT_FRAME),
		      IF_EQUAL(FRAME, VALUE(0), DONE));
	read_frame(layout, image, walker);
	WALKER_APPEND(walker, EMIT(AT(FLAGS, MANAGED_ENDS_CALL)),
		      LOAD64(FRAME, AT(FRAME, layout->frame.previous)), GO_TO(NEXT_FRAME));
}

/* In 3.11, each evaluator has a _PyCFrame on its stack: a flag, its frame, and the one before. */
static void follow_c_frames(const struct python_layout *layout, const struct runtime_image *image,
			    struct walker *walker)
{
	WALKER_APPEND(walker, LOAD64(WALKER_ANCHOR, AT(THREAD, layout->thread.top)),
		      LOAD64(FRAME, AT(WALKER_ANCHOR, 8)), LABEL(NEXT_FRAME),
		      IF_EQUAL(FRAME, VALUE(0), DONE));
	read_frame(layout, image, walker);
	WALKER_APPEND(walker, LOAD8(WORD, AT(FRAME, layout->frame.entry_mark)),
		      LOAD64(FRAME, AT(FRAME, layout->frame.previous)),
		      IF_NOT_EQUAL(WORD, VALUE(0), ENDS_CALL), EMIT(REGISTER(FLAGS)),
		      IF_EQUAL(FRAME, VALUE(0), FAIL), GO_TO(NEXT_FRAME), LABEL(ENDS_CALL),
		      EMIT(AT(FLAGS, MANAGED_ENDS_CALL)),
		      LOAD64(WALKER_ANCHOR, AT(WALKER_ANCHOR, 16)), GO_TO(NEXT_FRAME));
}

/* From 3.12, each evaluator links in a shim frame from its stack before those that it runs. */
static void follow_shims(const struct python_layout *layout, const struct runtime_image *image,
			 struct walker *walker)
{
	WALKER_APPEND(walker, LOAD64(FRAME, AT(THREAD, layout->thread.top)));
	if (layout->minor == 12)
		WALKER_APPEND(walker, LOAD64(FRAME, AT(FRAME, 0)));
	WALKER_APPEND(walker, LABEL(AT_SHIM), IF_EQUAL(FRAME, VALUE(0), DONE),
		      SET(WALKER_ANCHOR, VALUE(0)),
		      LOAD8(WORD, AT(FRAME, layout->frame.entry_mark)),
		      IF_BELOW(WORD, VALUE(FIRST_SHIM_OWNER), NEXT_FRAME),
		      ADD(EMPTY_CALLS, EMPTY_CALLS, VALUE(1)),
		      IF_BELOW(EMPTY_CALLS, VALUE(MAX_EMPTY_CALLS), SKIP_SHIM), GO_TO(FAIL),
		      LABEL(NEXT_FRAME));
	read_frame(layout, image, walker);
	WALKER_APPEND(walker, LOAD64(FRAME, AT(FRAME, layout->frame.previous)),
		      LOAD8(WORD, AT(FRAME, layout->frame.entry_mark)),
		      SET(SIZE, VALUE(FIRST_SHIM_OWNER - 1)),
		      IF_BELOW(SIZE, REGISTER(WORD), ENDS_CALL), EMIT(REGISTER(FLAGS)),
		      GO_TO(NEXT_FRAME), LABEL(ENDS_CALL), SET(WALKER_ANCHOR, REGISTER(FRAME)),
		      EMIT(AT(FLAGS, MANAGED_ENDS_CALL)), LABEL(SKIP_SHIM),
		      LOAD64(FRAME, AT(FRAME, layout->frame.previous)), GO_TO(AT_SHIM));
}

struct target_error *python_write_walker(const struct python_layout *layout,
					 const struct runtime_image *image, struct memory *memory,
					 struct walker *walker)
{
	TRY_TARGET(find_thread(layout, image, memory, walker));
	WALKER_APPEND(walker,
		      SET(CODE_TYPE, IN_IMAGE(image, image_export(image, "PyCode_Type").start)),
		      SET(FIXED_SIZE, VALUE(python_fixed_size(layout))),
		      SET(WALKER_METHOD, VALUE(POINTER_TAGS))); /* which no code object equals */
	if (layout->minor <= 10)
		follow_frame_objects(layout, image, walker);
	else if (layout->minor == 11)
		follow_c_frames(layout, image, walker);
	else
		follow_shims(layout, image, walker);
	return NULL;
}
