#include "runtimes/php/walker.h"

#include "runtimes/reader/thread_local.h"

#define TOP_CALL_BIT 17 /* the frame has an execute_ex() of its own */
#define MAX_GENERATOR_SIZE 512

enum {
	CURSOR = WALKER_FIRST_FREE, /* the next link of the chain */
	FRAME,
	FLAGS,
	INSTRUCTION,
	LIVE_INSTRUCTION,
	NAME,
	CLASS,
	CLASS_NAME,
	FILE_NAME,
	GENERATOR,
	PLACE,          /* of the placeholder in a generator */
	NO_CONSTRUCTOR, /* the function that stands in for one */
	FIRST,
	SIZE,
	TEMPORARY,
};

enum {
	NEXT_FRAME = WALKER_FIRST_LABEL,
	READ_FUNCTION,
	READ_NAMES,
	IS_INTERNAL,
	HAS_INSTRUCTION,
	EMIT_FRAME,
	UNREAD,
	NAMELESS,
	PLACEHOLDER,
	NEXT_GENERATOR,
	FOUND_GENERATOR,
	SKIP_PLACEHOLDER,
};

/* A thread-safe build keeps each thread's globals at an offset from a thread-local pointer. */
static struct target_error *find_globals(const struct runtime_image *image, struct memory *memory,
					 struct walker *walker)
{
	struct thread_local resources;

	if (walker_load_export_address(walker, image, "executor_globals", CURSOR))
		return NULL;
	if (!thread_local_from_function(image, "zend_is_executing", &resources) ||
	    !walker_load_export_address(walker, image, "executor_globals_offset", TEMPORARY))
		return target_error_create(0, "its PHP functions are not shown, as this build "
					      "keeps its globals in an unknown place");
	TRY_TARGET(walker_load_thread_local(walker, memory, &resources, CURSOR));
	WALKER_APPEND(walker, IF_EQUAL(CURSOR, VALUE(0), DONE), LOAD64(TEMPORARY, AT(TEMPORARY, 0)),
		      IF_EQUAL(TEMPORARY, VALUE(0), DONE),
		      ADD(CURSOR, CURSOR, REGISTER(TEMPORARY)));
	return NULL;
}

static void hash_string(struct walker *walker, uint8_t string)
{
	uint32_t is_short = walker_new_label(walker);
	uint32_t end = walker_new_label(walker);

	/* clang-format off */
	WALKER_APPEND(walker,
		IF_EQUAL(string, VALUE(0), end),
		TRY_LOAD(8, SIZE, AT(string, PHP_STRING_LENGTH), UNREAD),
		ADD(WALKER_CHECK, WALKER_CHECK, REGISTER(SIZE)),
		SET(TEMPORARY, REGISTER(string)),
		IF_BELOW(SIZE, VALUE(WALKER_HASHED_BYTES), is_short),
		ADD(TEMPORARY, string, AT(SIZE, -WALKER_HASHED_BYTES)),
	LABEL(is_short),
		TRY_HASH(WALKER_CHECK, SIZE, AT(TEMPORARY, PHP_STRING_TEXT), UNREAD),
	LABEL(end));
	/* clang-format on */
}

static void keep_string(struct walker *walker, uint8_t string)
{
	uint32_t end = walker_new_label(walker);

	WALKER_APPEND(walker, TRY_LOAD(8, SIZE, AT(string, PHP_STRING_LENGTH), end),
		      ADD(SIZE, SIZE, VALUE(PHP_STRING_TEXT + 1)), KEEP(SIZE, REGISTER(string)),
		      LABEL(end));
}

/* The running frame saves its instruction only now and then, and has garbage there at first. */
static void find_line(struct walker *walker, const struct php_layout *layout)
{
	/* clang-format off */
	WALKER_APPEND(walker,
		TRY_LOAD(8, FIRST, AT(WALKER_METHOD, layout->instructions), UNREAD),
		TRY_LOAD(4, SIZE, AT(WALKER_METHOD, layout->instruction_count), UNREAD),
		MULTIPLY(SIZE, SIZE, VALUE(PHP_INSTRUCTION_SIZE)),
		SUBTRACT(TEMPORARY, LIVE_INSTRUCTION, REGISTER(FIRST)),
		IF_BELOW(TEMPORARY, REGISTER(SIZE), HAS_INSTRUCTION),
		SUBTRACT(TEMPORARY, INSTRUCTION, REGISTER(FIRST)),
		IF_BELOW(TEMPORARY, REGISTER(SIZE), HAS_INSTRUCTION),
		GO_TO(READ_NAMES),
	LABEL(HAS_INSTRUCTION),
		AND(TEMPORARY, TEMPORARY, VALUE(-PHP_INSTRUCTION_SIZE)),
		ADD(INSTRUCTION, FIRST, REGISTER(TEMPORARY)),
		TRY_LOAD(4, WALKER_POSITION, AT(INSTRUCTION, PHP_INSTRUCTION_LINE), UNREAD),
		GO_TO(READ_NAMES));
	/* clang-format on */
}

static void emit_function(struct walker *walker, const struct php_layout *layout)
{
	uint32_t has_class = walker_new_label(walker);

	/* clang-format off */
	WALKER_APPEND(walker,
	LABEL(READ_FUNCTION),
		LOAD64(INSTRUCTION, AT(FRAME, PHP_FRAME_INSTRUCTION)),
		SET(WALKER_POSITION, VALUE(0)),
		TRY_LOAD(8, NAME, AT(WALKER_METHOD, PHP_FUNCTION_NAME), UNREAD),
		TRY_LOAD(1, WALKER_CHECK, AT(WALKER_METHOD, PHP_FUNCTION_KIND), UNREAD),
		IF_EQUAL(WALKER_CHECK, VALUE(PHP_INTERNAL_FUNCTION), IS_INTERNAL),
		TRY_LOAD(8, FILE_NAME, AT(WALKER_METHOD, layout->file), UNREAD),
		TRY_LOAD(4, TEMPORARY, AT(WALKER_METHOD, php_first_line_offset(layout)), UNREAD),
		MULTIPLY(TEMPORARY, TEMPORARY, VALUE(UINT64_C(1) << 32)),
		ADD(WALKER_CHECK, WALKER_CHECK, REGISTER(TEMPORARY)));
	find_line(walker, layout);
	WALKER_APPEND(walker,
	LABEL(IS_INTERNAL),
		IF_EQUAL(NAME, VALUE(0), NAMELESS),
		AND(FLAGS, FLAGS, VALUE(~MANAGED_ENDS_CALL)),
		SET(FILE_NAME, VALUE(0)),
	LABEL(READ_NAMES),
		SET(CLASS_NAME, VALUE(0)),
		TRY_LOAD(8, CLASS, AT(WALKER_METHOD, PHP_FUNCTION_CLASS), UNREAD),
		IF_EQUAL(CLASS, VALUE(0), has_class),
		TRY_LOAD(8, CLASS_NAME, AT(CLASS, PHP_CLASS_NAME), UNREAD),
	LABEL(has_class));
	hash_string(walker, NAME);
	hash_string(walker, CLASS_NAME);
	hash_string(walker, FILE_NAME);
	WALKER_APPEND(walker,
		IF_SEEN(EMIT_FRAME),
		KEEP_BYTES(php_first_line_offset(layout) + 4, REGISTER(WALKER_METHOD)),
		KEEP_BYTES(8, AT(CLASS, PHP_CLASS_NAME)));
	keep_string(walker, NAME);
	keep_string(walker, CLASS_NAME);
	keep_string(walker, FILE_NAME);
	WALKER_APPEND(walker,
		GO_TO(EMIT_FRAME),
	LABEL(UNREAD),
		SET(WALKER_CHECK, REGISTER(INSTRUCTION)),
		ADD(FLAGS, FLAGS, VALUE(PHP_IS_UNREAD)),
	LABEL(EMIT_FRAME),
		EMIT(REGISTER(FLAGS)),
		SET(LIVE_INSTRUCTION, VALUE(0)),
		GO_TO(NEXT_FRAME),
	LABEL(NAMELESS),
		IF_EQUAL(WALKER_METHOD, REGISTER(NO_CONSTRUCTOR), NEXT_FRAME),
		EMIT(VALUE(MANAGED_IS_MARKER | MANAGED_LEAVES_STACK)),
		GO_TO(NEXT_FRAME));
	/* clang-format on */
}

/*
 * One placeholder stands for all the generators that wait in `yield from`. They are linked from the
 * outermost, so each visit finds the one that waits for the frame emitted last.
 */
static void expand_placeholder(struct walker *walker, const struct php_layout *layout)
{
	uint32_t may_be_generator = walker_new_label(walker);

	/* clang-format off */
	WALKER_APPEND(walker,
	LABEL(PLACEHOLDER),
		LOAD64(GENERATOR, AT(CURSOR, PHP_FRAME_THIS)),
		SUBTRACT(PLACE, CURSOR, REGISTER(GENERATOR)),
		IF_BELOW(PLACE, VALUE(MAX_GENERATOR_SIZE), may_be_generator),
	LABEL(SKIP_PLACEHOLDER),
		LOAD64(CURSOR, AT(CURSOR, PHP_FRAME_CALLER)),
		GO_TO(NEXT_FRAME),
	LABEL(may_be_generator),
		LOAD64(FIRST, AT(GENERATOR, PHP_GENERATOR_FRAME)),
		IF_EQUAL(FIRST, REGISTER(FRAME), SKIP_PLACEHOLDER),
	LABEL(NEXT_GENERATOR),
		ADD(GENERATOR, GENERATOR, REGISTER(PLACE)),
		LOAD64(GENERATOR, AT(GENERATOR, layout->generator_parent)),
		IF_EQUAL(GENERATOR, VALUE(0), SKIP_PLACEHOLDER),
		LOAD64(TEMPORARY, AT(GENERATOR, PHP_GENERATOR_FRAME)),
		IF_EQUAL(TEMPORARY, REGISTER(FRAME), FOUND_GENERATOR),
		SET(FIRST, REGISTER(TEMPORARY)),
		GO_TO(NEXT_GENERATOR),
	LABEL(FOUND_GENERATOR),
		SET(FRAME, REGISTER(FIRST)),
		SET(FLAGS, VALUE(0)),
		LOAD64(WALKER_METHOD, AT(FRAME, PHP_FRAME_FUNCTION)),
		GO_TO(READ_FUNCTION));
	/* clang-format on */
}

struct target_error *php_write_walker(const struct php_layout *layout, int instruction_register,
				      const struct runtime_image *image, struct memory *memory,
				      struct walker *walker)
{
	TRY_TARGET(find_globals(image, memory, walker));
	walker_load_export_address(walker, image, "zend_pass_function", NO_CONSTRUCTOR);
	if (instruction_register != PHP_NO_REGISTER)
		WALKER_APPEND(walker, THREAD_REGISTER(LIVE_INSTRUCTION, instruction_register));
	/* clang-format off */
	WALKER_APPEND(walker,
		LOAD64(CURSOR, AT(CURSOR, layout->current_frame)),
	LABEL(NEXT_FRAME),
		IF_EQUAL(CURSOR, VALUE(0), DONE),
		LOAD64(WALKER_METHOD, AT(CURSOR, PHP_FRAME_FUNCTION)),
		IF_EQUAL(WALKER_METHOD, VALUE(0), PLACEHOLDER),
		SET(FRAME, REGISTER(CURSOR)),
		LOAD32(FLAGS, AT(FRAME, PHP_FRAME_FLAGS)),
		SHIFT_RIGHT(FLAGS, FLAGS, VALUE(TOP_CALL_BIT)),
		AND(FLAGS, FLAGS, VALUE(MANAGED_ENDS_CALL)),
		LOAD64(CURSOR, AT(FRAME, PHP_FRAME_CALLER)),
		IF_NOT_EQUAL(CURSOR, VALUE(0), READ_FUNCTION),
		ADD(FLAGS, FLAGS, VALUE(PHP_IS_OUTERMOST)));
	/* clang-format on */
	emit_function(walker, layout);
	expand_placeholder(walker, layout);
	return NULL;
}
