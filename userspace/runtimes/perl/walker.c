#include "runtimes/perl/walker.h"

#include "runtimes/reader/thread_local.h"

#define KEPT_FILE_NAME 256

enum context_type {
	CONTEXT_SORT_BLOCK = 0,
	CONTEXT_BLOCK = 2,
	CONTEXT_SUB = 9,
	CONTEXT_FORMAT = 10,
	CONTEXT_EVAL = 11,
	CONTEXT_DEFER = 13,
	CONTEXT_TYPE_MASK = 0xf,
	EVAL_IS_STRING = 0x20,
	EVAL_IS_BLOCK = 0xc0,
	SUB_IS_PATTERN_BLOCK = 0x80, /* it repeats the sub that the pattern is in */
};

enum {
	STACK = WALKER_FIRST_FREE,
	BOTTOM,
	CONTEXT,
	TOP_CALL, /* calls above it are still being pushed */
	STATEMENT,
	TYPE,
	FLAGS,
	LAST_FLAGS, /* of the last frame from this stack */
	BODY,
	GLOB,
	GLOB_BODY,
	NAME,
	PACKAGE,
	PACKAGE_BODY,
	PACKAGE_EXTRA,
	PACKAGE_NAMES,
	PACKAGE_NAME,
	START,
	FILE_NAME,
	TEMPORARY,
};

enum {
	NEXT_STACK = WALKER_FIRST_LABEL,
	NEXT_CONTEXT,
	END_OF_STACK,
	SORT_BLOCK,
	CALL,
	HIDDEN_CALL,
	MARKER,
	EVAL,
	CODE,
	WITHOUT_CODE,
	HASH_STATEMENT,
	EMIT_FRAME,
};

static struct target_error *find_stack(const struct perl_layout *layout,
				       const struct runtime_image *image, struct memory *memory,
				       struct walker *walker)
{
	if (!layout->is_threaded) {
		walker_load_export_address(walker, image, "PL_curcop", STATEMENT);
		walker_load_export_address(walker, image, "PL_curstackinfo", STACK);
	} else {
		/* The key is valid once there is a first interpreter. */
		walker_load_export_address(walker, image, "PL_curinterp", TEMPORARY);
		walker_load_export_address(walker, image, "PL_thr_key", STACK);
		WALKER_APPEND(walker, LOAD64(TEMPORARY, AT(TEMPORARY, 0)),
			      IF_EQUAL(TEMPORARY, VALUE(0), DONE), LOAD32(STACK, AT(STACK, 0)));
		TRY_TARGET(walker_load_pthread_key(walker, memory, STACK));
		WALKER_APPEND(walker, IF_EQUAL(STACK, VALUE(0), DONE),
			      SET(STATEMENT, AT(STACK, layout->stack - 16)),
			      SET(STACK, AT(STACK, layout->stack)));
	}
	WALKER_APPEND(walker, LOAD64(STATEMENT, AT(STATEMENT, 0)), LOAD64(STACK, AT(STACK, 0)),
		      IF_EQUAL(STACK, VALUE(0), DONE));
	return NULL;
}

/* Sets `to` to the context whose signed index is at `offset` in the stack. */
static void load_context(struct walker *walker, uint8_t to, int offset)
{
	WALKER_APPEND(walker, LOAD32(to, AT(STACK, offset)), ADD(to, to, VALUE(1)),
		      AND(to, to, VALUE(UINT32_MAX)), MULTIPLY(to, to, VALUE(PERL_CONTEXT_SIZE)),
		      ADD(to, to, AT(BOTTOM, -PERL_CONTEXT_SIZE)));
}

/* A call with nowhere to return to was made from C, and so has an evaluator of its own. */
static void visit_contexts(struct walker *walker)
{
	uint32_t returns = walker_new_label(walker);
	uint32_t is_string = walker_new_label(walker);
	uint32_t is_called = walker_new_label(walker);

	/* clang-format off */
	WALKER_APPEND(walker,
	LABEL(NEXT_STACK),
		SET(LAST_FLAGS, VALUE(0)),
		LOAD64(BOTTOM, AT(STACK, PERL_STACK_CONTEXTS)));
	load_context(walker, CONTEXT, PERL_STACK_TOP);
	load_context(walker, TOP_CALL, PERL_STACK_TOP_CALL);
	WALKER_APPEND(walker,
		SET(CONTEXT, AT(CONTEXT, PERL_CONTEXT_SIZE)),
		SET(TYPE, VALUE(0)),
	LABEL(NEXT_CONTEXT),
		IF_EQUAL(CONTEXT, REGISTER(BOTTOM), END_OF_STACK),
		SET(CONTEXT, AT(CONTEXT, -PERL_CONTEXT_SIZE)),
		LOAD8(FLAGS, AT(CONTEXT, PERL_CONTEXT_TYPE)),
		AND(TYPE, FLAGS, VALUE(CONTEXT_TYPE_MASK)),
		IF_EQUAL(TYPE, VALUE(CONTEXT_SORT_BLOCK), SORT_BLOCK),
		IF_BELOW(TYPE, VALUE(CONTEXT_SUB), NEXT_CONTEXT),
		IF_EQUAL(TYPE, VALUE(CONTEXT_DEFER), MARKER),
		IF_BELOW(TYPE, VALUE(CONTEXT_EVAL + 1), CALL),
		GO_TO(NEXT_CONTEXT),

	/* A sub that the block calls last has nowhere to return to either. */
	LABEL(SORT_BLOCK),
		IF_NOT_EQUAL(CONTEXT, REGISTER(BOTTOM), NEXT_CONTEXT),
		IF_EQUAL(LAST_FLAGS, VALUE(MANAGED_ENDS_CALL), NEXT_CONTEXT),
	LABEL(MARKER),
		EMIT(VALUE(MANAGED_ENDS_CALL | MANAGED_IS_MARKER)),
		GO_TO(NEXT_CONTEXT),
	LABEL(HIDDEN_CALL),
		IF_EQUAL(FLAGS, VALUE(MANAGED_ENDS_CALL), MARKER),
		GO_TO(NEXT_CONTEXT),

	LABEL(CALL),
		IF_BELOW(TOP_CALL, REGISTER(CONTEXT), NEXT_CONTEXT),
		SET(BODY, REGISTER(FLAGS)),
		SET(FLAGS, VALUE(0)),
		LOAD64(TEMPORARY, AT(CONTEXT, PERL_CONTEXT_RETURN)),
		IF_NOT_EQUAL(TEMPORARY, VALUE(0), returns),
		SET(FLAGS, VALUE(MANAGED_ENDS_CALL)),
	LABEL(returns),
		IF_EQUAL(TYPE, VALUE(CONTEXT_EVAL), EVAL),
		AND(TEMPORARY, BODY, VALUE(SUB_IS_PATTERN_BLOCK)),
		IF_NOT_EQUAL(TEMPORARY, VALUE(0), HIDDEN_CALL),
		LOAD64(WALKER_METHOD, AT(CONTEXT, PERL_CONTEXT_CODE)),
		/* A context that is being pushed or popped may hold anything there. */
		TRY_LOAD(1, TEMPORARY, AT(WALKER_METHOD, PERL_VALUE_FLAGS), is_called),
		IF_EQUAL(TEMPORARY, VALUE(PERL_TYPE_CODE), CODE),
		IF_EQUAL(TEMPORARY, VALUE(PERL_TYPE_FORMAT), CODE),
	LABEL(is_called),
		IF_NOT_EQUAL(CONTEXT, REGISTER(TOP_CALL), FAIL),
		GO_TO(HIDDEN_CALL),

	LABEL(EVAL),
		AND(TEMPORARY, BODY, VALUE(EVAL_IS_BLOCK)),
		IF_NOT_EQUAL(TEMPORARY, VALUE(0), NEXT_CONTEXT),
		AND(TEMPORARY, BODY, VALUE(EVAL_IS_STRING)),
		IF_NOT_EQUAL(TEMPORARY, VALUE(0), is_string),
		ADD(FLAGS, FLAGS, VALUE(PERL_IS_REQUIRE)),
		GO_TO(WITHOUT_CODE),
	LABEL(is_string),
		ADD(FLAGS, FLAGS, VALUE(PERL_IS_EVAL)),
		GO_TO(WITHOUT_CODE),

	LABEL(END_OF_STACK),
		LOAD64(STACK, AT(STACK, PERL_STACK_PREVIOUS)),
		IF_NOT_EQUAL(STACK, VALUE(0), NEXT_STACK),
		/* The main program starts with a block. Threads and END blocks have none. */
		IF_NOT_EQUAL(TYPE, VALUE(CONTEXT_BLOCK), DONE),
		SET(FLAGS, VALUE(MANAGED_ENDS_CALL | PERL_IS_MAIN)),
	LABEL(WITHOUT_CODE),
		SET(WALKER_METHOD, VALUE(0)),
		SET(WALKER_POSITION, VALUE(0)),
		GO_TO(HASH_STATEMENT));
	/* clang-format on */
}

static void hash_word(struct walker *walker, int size, uint8_t base, int offset)
{
	WALKER_APPEND(walker, TRY_LOAD(size, TEMPORARY, AT(base, offset), FAIL),
		      XOR(WALKER_POSITION, WALKER_POSITION, REGISTER(TEMPORARY)),
		      MULTIPLY(WALKER_POSITION, WALKER_POSITION, VALUE(PERL_HASH_FACTOR)));
}

/* Leaves 0 in the registers of what a sub lacks. */
static void find_names(struct walker *walker, const struct perl_layout *layout)
{
	uint32_t has_name = walker_new_label(walker);
	uint32_t has_one_name = walker_new_label(walker);
	uint32_t has_package = walker_new_label(walker);

	/* clang-format off */
	WALKER_APPEND(walker,
	LABEL(CODE),
		SET(WALKER_POSITION, VALUE(0)),
		SET(GLOB, VALUE(0)),
		SET(PACKAGE_NAME, VALUE(0)),
		LOAD64(BODY, AT(WALKER_METHOD, PERL_VALUE_BODY)));
	hash_word(walker, 8, BODY, PERL_CODE_START);
	WALKER_APPEND(walker,
		LOAD64(NAME, AT(BODY, PERL_CODE_GLOB)),
		IF_EQUAL(NAME, VALUE(0), HASH_STATEMENT),
		LOAD64(PACKAGE, AT(BODY, PERL_CODE_PACKAGE)),
		LOAD32(TEMPORARY, AT(BODY, PERL_CODE_FLAGS)),
		AND(TEMPORARY, TEMPORARY, VALUE(PERL_CODE_HAS_NAME)),
		IF_NOT_EQUAL(TEMPORARY, VALUE(0), has_name),
		SET(GLOB, REGISTER(NAME)),
		LOAD64(GLOB_BODY, AT(GLOB, PERL_VALUE_BODY)),
		LOAD64(NAME, AT(GLOB_BODY, PERL_GLOB_NAME)),
		LOAD64(PACKAGE, AT(GLOB_BODY, PERL_GLOB_PACKAGE)),
	LABEL(has_name));
	hash_word(walker, 8, NAME, 0);
	WALKER_APPEND(walker,
		IF_EQUAL(PACKAGE, VALUE(0), HASH_STATEMENT),
		LOAD32(TEMPORARY, AT(PACKAGE, PERL_VALUE_FLAGS)),
		AND(TEMPORARY, TEMPORARY, VALUE(PERL_HASH_HAS_EXTRA)),
		IF_EQUAL(TEMPORARY, VALUE(0), HASH_STATEMENT),
		LOAD64(PACKAGE_BODY, AT(PACKAGE, PERL_VALUE_BODY)));
	if (layout->has_extra_in_body)
		WALKER_APPEND(walker, SET(PACKAGE_EXTRA, AT(PACKAGE_BODY, PERL_HASH_SIZE)));
	else
		WALKER_APPEND(walker,
			LOAD64(TEMPORARY, AT(PACKAGE_BODY, PERL_HASH_LAST_BUCKET)),
			MULTIPLY(TEMPORARY, TEMPORARY, VALUE(8)),
			LOAD64(PACKAGE_EXTRA, AT(PACKAGE, PERL_VALUE_ARRAY)),
			ADD(PACKAGE_EXTRA, PACKAGE_EXTRA, AT(TEMPORARY, 8)));
	WALKER_APPEND(walker,
		LOAD64(PACKAGE_NAMES, AT(PACKAGE_EXTRA, PERL_PACKAGE_NAME)),
		LOAD32(TEMPORARY, AT(PACKAGE_EXTRA, PERL_PACKAGE_NAME_COUNT)),
		IF_EQUAL(TEMPORARY, VALUE(0), has_one_name),
		LOAD64(PACKAGE_NAME, AT(PACKAGE_NAMES, 0)),
		GO_TO(has_package),
	LABEL(has_one_name),
		SET(PACKAGE_NAME, REGISTER(PACKAGE_NAMES)),
	LABEL(has_package),
		IF_EQUAL(PACKAGE_NAME, VALUE(0), HASH_STATEMENT));
	/* clang-format on */
	hash_word(walker, 8, PACKAGE_NAME, 0);
}

static void keep_key(struct walker *walker, uint8_t key)
{
	uint32_t end = walker_new_label(walker);

	/* Its flags follow its NUL. */
	WALKER_APPEND(walker, TRY_LOAD(4, TEMPORARY, AT(key, PERL_KEY_LENGTH), end),
		      ADD(TEMPORARY, TEMPORARY, VALUE(PERL_KEY_TEXT + 2)),
		      KEEP(TEMPORARY, REGISTER(key)), LABEL(end));
}

static void keep_names(struct walker *walker, const struct perl_layout *layout)
{
	WALKER_APPEND(walker, KEEP_BYTES(PERL_STATEMENT_SIZE, REGISTER(STATEMENT)),
		      LOAD64(FILE_NAME, AT(STATEMENT, PERL_STATEMENT_FILE)));
	if (layout->is_threaded) {
		WALKER_APPEND(walker, KEEP_BYTES(KEPT_FILE_NAME, REGISTER(FILE_NAME)));
	} else {
		uint32_t end = walker_new_label(walker);

		WALKER_APPEND(walker, KEEP_BYTES(PERL_VALUE_SIZE, REGISTER(FILE_NAME)),
			      TRY_LOAD(8, FILE_NAME, AT(FILE_NAME, PERL_VALUE_BODY), end),
			      KEEP_BYTES(PERL_GLOB_SIZE, REGISTER(FILE_NAME)),
			      TRY_LOAD(8, FILE_NAME, AT(FILE_NAME, PERL_GLOB_NAME), end),
			      LABEL(end));
		keep_key(walker, FILE_NAME);
	}
	WALKER_APPEND(walker, IF_EQUAL(WALKER_METHOD, VALUE(0), EMIT_FRAME),
		      KEEP_BYTES(PERL_VALUE_SIZE, REGISTER(WALKER_METHOD)),
		      KEEP_BYTES(PERL_CODE_SIZE, REGISTER(BODY)),
		      LOAD64(START, AT(BODY, PERL_CODE_START)),
		      KEEP_BYTES(PERL_STATEMENT_SIZE, REGISTER(START)),
		      LOAD64(FILE_NAME, AT(BODY, PERL_CODE_FILE)),
		      KEEP_BYTES(KEPT_FILE_NAME, REGISTER(FILE_NAME)),
		      KEEP_BYTES(PERL_VALUE_SIZE, REGISTER(GLOB)),
		      KEEP_BYTES(PERL_GLOB_SIZE, REGISTER(GLOB_BODY)),
		      KEEP_BYTES(PERL_VALUE_SIZE, REGISTER(PACKAGE)),
		      KEEP_BYTES(PERL_HASH_SIZE, REGISTER(PACKAGE_BODY)),
		      KEEP_BYTES(PERL_PACKAGE_SIZE, REGISTER(PACKAGE_EXTRA)),
		      KEEP_BYTES(8, REGISTER(PACKAGE_NAMES)));
	keep_key(walker, NAME);
	keep_key(walker, PACKAGE_NAME);
}

/* Each call remembers the statement that made it, which is where the next frame stands. */
static void emit_frame(struct walker *walker, const struct perl_layout *layout)
{
	WALKER_APPEND(walker, LABEL(HASH_STATEMENT), SET(WALKER_CHECK, REGISTER(STATEMENT)));
	hash_word(walker, 8, STATEMENT, PERL_STATEMENT_FILE);
	hash_word(walker, 4, STATEMENT, PERL_STATEMENT_LINE);
	hash_word(walker, 4, STATEMENT, PERL_STATEMENT_SEQUENCE);
	WALKER_APPEND(walker, SHIFT_RIGHT(WALKER_POSITION, WALKER_POSITION, VALUE(32)),
		      IF_SEEN(EMIT_FRAME));
	keep_names(walker, layout);
	WALKER_APPEND(walker, LABEL(EMIT_FRAME), EMIT(REGISTER(FLAGS)),
		      IF_EQUAL(STACK, VALUE(0), DONE), SET(LAST_FLAGS, REGISTER(FLAGS)),
		      LOAD64(STATEMENT, AT(CONTEXT, PERL_CONTEXT_STATEMENT)), GO_TO(NEXT_CONTEXT));
}

struct target_error *perl_write_walker(const struct perl_layout *layout,
				       const struct runtime_image *image, struct memory *memory,
				       struct walker *walker)
{
	TRY_TARGET(find_stack(layout, image, memory, walker));
	visit_contexts(walker);
	find_names(walker, layout);
	emit_frame(walker, layout);
	return NULL;
}
