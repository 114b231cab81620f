/* Walks the array of control frames, and keeps the bytes that names.c will read. */
#include "runtimes/ruby/frames.h"

#define MAX_BLOCK_DEPTH 256
#define KEPT_CLASS_SIZE 160

/* The flags of an environment. */
enum {
	IS_LOCAL = 0x2,
	ENDS_EVALUATOR = 0x20,
	KIND_MASK = 0x7fff0001,
	KIND_METHOD = 0x11110001,
	KIND_BLOCK = 0x22220001,
	KIND_CLASS = 0x33330001,
	KIND_TOP = 0x44440001,
	KIND_C_METHOD = 0x55550001,
	KIND_C_BLOCK = 0x66660001,
	KIND_EVAL = 0x77770001,
	KIND_RESCUE = 0x78880001,
	KIND_DUMMY = 0x79990001,
};

enum {
	FRAME = WALKER_FIRST_FREE,
	END,
	ENVIRONMENT,
	ENVIRONMENT_BITS,
	FLAGS,
	KIND,
	CODE,
	BODY,
	ENTRY,
	DEFINITION,
	IDENTITY,
	OBJECT,
	OTHER_OBJECT,
	INDEX,
	ADDRESS,
	SIZE,
	BITS,
};

enum {
	NEXT_FRAME = WALKER_FIRST_LABEL,
	RUBY_FRAME,
	FIND_ENTRY,
	OUTER_ENVIRONMENT,
	FOUND_LOCAL,
	NO_ENTRY,
	FOUND_ENTRY,
	HASH_CODE,
	NO_POSITION,
	IDENTIFIED,
	KEEP_C_NAME,
	KEEP_ENTRY,
	KEEP_CLASS_NAME,
	SHOW,
	UNNAMED,
};

/* The collector moves objects, and protects their pages meanwhile. That costs only the name. */
#define FOLLOW(to, operand)                                                                        \
	{                                                                                          \
		WALK_LOAD, (to), 8, operand, .jump = UNNAMED                                       \
	}
#define MIX(size, operand)                                                                         \
	SET(SIZE, VALUE(size)),                                                                    \
	{                                                                                          \
		WALK_HASH, IDENTITY, SIZE, operand, .jump = UNNAMED                                \
	}

static void keep_string(struct walker *walker, const struct ruby_release *release, uint8_t string)
{
	uint32_t embedded = walker_new_label(walker);
	uint32_t done = walker_new_label(walker);

	WALKER_APPEND(walker, TRY_LOAD(8, BITS, AT(string, 0), done),
		      KEEP_BYTES(OBJECT_SIZE, AT(string, 0)), AND(SIZE, BITS, VALUE(TYPE_MASK)),
		      IF_NOT_EQUAL(SIZE, VALUE(TYPE_STRING), done),
		      TRY_LOAD(8, SIZE, AT(string, STRING_LENGTH), done),
		      SET(ADDRESS, AT(string, STRING_TEXT)),
		      AND(BITS, BITS, VALUE(STRING_IS_SEPARATE)),
		      IF_EQUAL(BITS, VALUE(0), release->has_short_strings ? done : embedded),
		      TRY_LOAD(8, ADDRESS, AT(ADDRESS, 0), done), LABEL(embedded),
		      KEEP(SIZE, AT(ADDRESS, 0)), LABEL(done));
}

/* Replaces the array in OBJECT with its element number INDEX. */
static void keep_element(struct walker *walker, uint32_t failed)
{
	uint32_t embedded = walker_new_label(walker);

	WALKER_APPEND(
		walker, TRY_LOAD(8, BITS, AT(OBJECT, 0), failed),
		KEEP_BYTES(OBJECT_SIZE, AT(OBJECT, 0)), SET(ADDRESS, AT(OBJECT, ARRAY_EMBEDDED)),
		AND(BITS, BITS, VALUE(ARRAY_IS_EMBEDDED)), IF_NOT_EQUAL(BITS, VALUE(0), embedded),
		TRY_LOAD(8, ADDRESS, AT(OBJECT, ARRAY_ELEMENTS), failed), LABEL(embedded),
		MULTIPLY(INDEX, INDEX, VALUE(8)), ADD(ADDRESS, ADDRESS, REGISTER(INDEX)),
		KEEP_BYTES(8, AT(ADDRESS, 0)), TRY_LOAD(8, OBJECT, AT(ADDRESS, 0), failed));
}

/* A path is a string, or a pair of them. */
static void keep_path(struct walker *walker, const struct ruby_release *release)
{
	uint32_t found = walker_new_label(walker);
	uint32_t done = walker_new_label(walker);

	WALKER_APPEND(walker, TRY_LOAD(8, OBJECT, AT(BODY, BODY_PATH), done),
		      TRY_LOAD(8, BITS, AT(OBJECT, 0), done), AND(BITS, BITS, VALUE(TYPE_MASK)),
		      IF_NOT_EQUAL(BITS, VALUE(TYPE_ARRAY), found),
		      SET(OTHER_OBJECT, REGISTER(OBJECT)), SET(INDEX, VALUE(1)));
	keep_element(walker, done);
	WALKER_APPEND(walker, SET(BITS, VALUE(MEMORY_PAGE_SIZE)),
		      IF_BELOW(BITS, REGISTER(OBJECT), found), SET(OBJECT, REGISTER(OTHER_OBJECT)),
		      SET(INDEX, VALUE(0)));
	keep_element(walker, done);
	WALKER_APPEND(walker, LABEL(found));
	keep_string(walker, release, OBJECT);
	WALKER_APPEND(walker, LABEL(done));
}

static void keep_code(struct walker *walker, const struct ruby_release *release)
{
	uint32_t done = walker_new_label(walker);

	WALKER_APPEND(walker, KEEP_BYTES(OBJECT_SIZE, AT(CODE, 0)),
		      KEEP_BYTES(BODY_SIZE, AT(BODY, 0)),
		      TRY_LOAD(8, OBJECT, AT(BODY, BODY_LABEL), done),
		      TRY_LOAD(8, OTHER_OBJECT, AT(BODY, BODY_BASE_LABEL), done));
	keep_string(walker, release, OBJECT);
	keep_string(walker, release, OTHER_OBJECT);
	keep_path(walker, release);
	WALKER_APPEND(walker,
		      TRY_LOAD(8, ADDRESS, AT(BODY, release->body_lines + LINES_ROWS), done),
		      TRY_LOAD(4, SIZE, AT(BODY, release->body_lines + LINES_COUNT), done),
		      MULTIPLY(SIZE, SIZE, VALUE(LINES_ROW_SIZE)), KEEP(SIZE, AT(ADDRESS, 0)),
		      TRY_LOAD(8, ADDRESS, AT(BODY, release->body_lines + LINES_INDEX), done),
		      /* After a direct part, each block of 80 bytes covers 512 positions. */
		      SHIFT_RIGHT(SIZE, WALKER_POSITION, VALUE(9)), MULTIPLY(SIZE, SIZE, VALUE(80)),
		      ADD(SIZE, SIZE, VALUE(48 + 80)), KEEP(SIZE, AT(ADDRESS, 0)), LABEL(done));
}

static void keep_c_name(struct walker *walker, const struct ruby_layout *layout,
			const struct runtime_image *image)
{
	uint32_t has_serial = walker_new_label(walker);
	uint32_t done = walker_new_label(walker);

	WALKER_APPEND(walker, TRY_LOAD(8, OTHER_OBJECT, AT(DEFINITION, DEFINITION_NAME), done),
		      IF_BELOW(OTHER_OBJECT, VALUE(SYMBOL_OPERATORS), has_serial),
		      SHIFT_RIGHT(OTHER_OBJECT, OTHER_OBJECT, VALUE(SYMBOL_SCOPE_BITS)),
		      LABEL(has_serial), KEEP_BYTES(8, IN_IMAGE(image, layout->symbols)),
		      TRY_LOAD(8, OBJECT, IN_IMAGE(image, layout->symbols), done),
		      SHIFT_RIGHT(INDEX, OTHER_OBJECT, VALUE(SYMBOL_PAGE_BITS)));
	keep_element(walker, done);
	WALKER_APPEND(walker, AND(INDEX, OTHER_OBJECT, VALUE((1 << SYMBOL_PAGE_BITS) - 1)),
		      MULTIPLY(INDEX, INDEX, VALUE(2)));
	keep_element(walker, done);
	keep_string(walker, layout->release, OBJECT);
	WALKER_APPEND(walker, LABEL(done));
}

/* Replaces the class in OBJECT with a field, which is taken to be its first variable if it is one.
 */
static void keep_class_field(struct walker *walker, const struct ruby_layout *layout,
			     const struct runtime_image *image, uint64_t field)
{
	WALKER_APPEND(walker, KEEP_BYTES(KEPT_CLASS_SIZE, AT(OBJECT, 0)));
	switch (layout->release->class_storage) {
	case CLASS_IN_FIELDS:
		WALKER_APPEND(walker, TRY_LOAD(8, OBJECT, AT(OBJECT, field), SHOW));
		break;
	case CLASS_IN_TABLE:
		WALKER_APPEND(walker, TRY_LOAD(8, ADDRESS, AT(OBJECT, CLASS_EXTENSION), SHOW),
			      KEEP_BYTES(8, AT(ADDRESS, EXTENSION_VARIABLES)),
			      TRY_LOAD(8, ADDRESS, AT(ADDRESS, EXTENSION_VARIABLES), SHOW),
			      KEEP_BYTES(TABLE_SIZE, AT(ADDRESS, 0)),
			      TRY_LOAD(8, ADDRESS, AT(ADDRESS, TABLE_ROWS), SHOW),
			      KEEP_BYTES(4 * ROW_SIZE, AT(ADDRESS, 0)),
			      TRY_LOAD(8, OBJECT, AT(ADDRESS, ROW_VALUE), SHOW));
		break;
	case CLASS_IN_SHAPE:
		WALKER_APPEND(walker, KEEP_BYTES(8, IN_IMAGE(image, layout->machine)),
			      TRY_LOAD(8, ADDRESS, IN_IMAGE(image, layout->machine), SHOW),
			      KEEP_BYTES(8, AT(ADDRESS, layout->machine_shapes)),
			      TRY_LOAD(8, ADDRESS, AT(ADDRESS, layout->machine_shapes), SHOW),
			      TRY_LOAD(4, INDEX, AT(OBJECT, OBJECT_SHAPE), SHOW),
			      MULTIPLY(INDEX, INDEX, VALUE(SHAPE_SIZE)),
			      ADD(ADDRESS, ADDRESS, REGISTER(INDEX)),
			      KEEP_BYTES(SHAPE_SIZE, AT(ADDRESS, 0)),
			      TRY_LOAD(8, ADDRESS, AT(OBJECT, CLASS_VARIABLES), SHOW),
			      KEEP_BYTES(8, AT(ADDRESS, 0)),
			      TRY_LOAD(8, OBJECT, AT(ADDRESS, 0), SHOW));
		break;
	}
}

static void keep_names(struct walker *walker, const struct ruby_layout *layout,
		       const struct runtime_image *image)
{
	WALKER_APPEND(walker, IF_EQUAL(CODE, VALUE(0), KEEP_C_NAME));
	keep_code(walker, layout->release);
	WALKER_APPEND(walker, IF_EQUAL(ENTRY, VALUE(0), SHOW), GO_TO(KEEP_ENTRY),
		      LABEL(KEEP_C_NAME));
	keep_c_name(walker, layout, image);
	WALKER_APPEND(walker, LABEL(KEEP_ENTRY), KEEP_BYTES(OBJECT_SIZE, AT(ENTRY, 0)),
		      KEEP_BYTES(DEFINITION_SIZE, AT(DEFINITION, 0)),
		      TRY_LOAD(8, OBJECT, AT(ENTRY, ENTRY_OWNER), SHOW),
		      TRY_LOAD(8, BITS, AT(OBJECT, 0), SHOW),
		      AND(BITS, BITS, VALUE(TYPE_MASK | 1 << layout->release->singleton_bit)),
		      IF_NOT_EQUAL(BITS, VALUE(TYPE_CLASS | 1 << layout->release->singleton_bit),
				   KEEP_CLASS_NAME));
	keep_class_field(walker, layout, image, layout->class_attached);
	WALKER_APPEND(walker, LABEL(KEEP_CLASS_NAME));
	keep_class_field(walker, layout, image, layout->class_name);
	keep_string(walker, layout->release, OBJECT);
}

static void classify_frame(struct walker *walker)
{
	WALKER_APPEND(walker, LOAD64(ENVIRONMENT, AT(FRAME, FRAME_ENVIRONMENT)),
		      LOAD64(ENVIRONMENT_BITS, AT(ENVIRONMENT, ENVIRONMENT_FLAGS)),
		      LOAD64(CODE, AT(FRAME, FRAME_CODE)),
		      AND(KIND, ENVIRONMENT_BITS, VALUE(KIND_MASK)), SET(FLAGS, VALUE(RUBY_IS_C)),
		      IF_EQUAL(KIND, VALUE(KIND_C_METHOD), FIND_ENTRY),
		      IF_EQUAL(KIND, VALUE(KIND_METHOD), RUBY_FRAME),
		      IF_EQUAL(KIND, VALUE(KIND_BLOCK), RUBY_FRAME),
		      IF_EQUAL(KIND, VALUE(KIND_TOP), RUBY_FRAME),
		      IF_EQUAL(KIND, VALUE(KIND_CLASS), RUBY_FRAME),
		      IF_EQUAL(KIND, VALUE(KIND_EVAL), RUBY_FRAME),
		      IF_EQUAL(KIND, VALUE(KIND_RESCUE), RUBY_FRAME),
		      IF_EQUAL(KIND, VALUE(KIND_DUMMY), NEXT_FRAME),
		      IF_NOT_EQUAL(KIND, VALUE(KIND_C_BLOCK), FAIL),
		      TRY_LOAD(8, WALKER_ANCHOR, AT(CODE, C_BLOCK_FUNCTION), NEXT_FRAME),
		      EMIT(VALUE(RUBY_IS_C | MANAGED_IS_MARKER)), GO_TO(NEXT_FRAME),

		      LABEL(RUBY_FRAME), LOAD64(WALKER_POSITION, AT(FRAME, FRAME_PC)),
		      AND(FLAGS, ENVIRONMENT_BITS, VALUE(ENDS_EVALUATOR)),
		      MULTIPLY(FLAGS, FLAGS, VALUE(RUBY_STARTS_EVALUATOR / ENDS_EVALUATOR)),
		      /* An extension is loaded under a frame that has no instructions. */
		      IF_NOT_EQUAL(KIND, VALUE(KIND_TOP), FIND_ENTRY),
		      IF_EQUAL(WALKER_POSITION, VALUE(0), NEXT_FRAME));
}

/* A block has the entry of the method that it is written in. */
static void find_entry(struct walker *walker)
{
	WALKER_APPEND(walker, LABEL(FIND_ENTRY), SET(INDEX, VALUE(0)), LABEL(OUTER_ENVIRONMENT),
		      AND(BITS, ENVIRONMENT_BITS, VALUE(IS_LOCAL)),
		      IF_NOT_EQUAL(BITS, VALUE(0), FOUND_LOCAL),
		      FOLLOW(ENVIRONMENT, AT(ENVIRONMENT, ENVIRONMENT_OUTER)),
		      AND(ENVIRONMENT, ENVIRONMENT, VALUE(~UINT64_C(3))),
		      FOLLOW(ENVIRONMENT_BITS, AT(ENVIRONMENT, ENVIRONMENT_FLAGS)),
		      ADD(INDEX, INDEX, VALUE(1)),
		      IF_BELOW(INDEX, VALUE(MAX_BLOCK_DEPTH), OUTER_ENVIRONMENT), GO_TO(FAIL),

		      LABEL(FOUND_LOCAL), FOLLOW(ENTRY, AT(ENVIRONMENT, ENVIRONMENT_ENTRY)),
		      SET(IDENTITY, VALUE(0)), IF_EQUAL(ENTRY, VALUE(0), HASH_CODE),
		      FOLLOW(BITS, AT(ENTRY, 0)), AND(BITS, BITS, VALUE(INTERNAL_TYPE_MASK)),
		      IF_EQUAL(BITS, VALUE(TYPE_METHOD_ENTRY), FOUND_ENTRY),
		      IF_NOT_EQUAL(BITS, VALUE(TYPE_SPECIAL_VARIABLES), NO_ENTRY),
		      FOLLOW(ENTRY, AT(ENTRY, SPECIAL_VARIABLES_ENTRY)),
		      IF_EQUAL(ENTRY, VALUE(0), HASH_CODE), FOLLOW(BITS, AT(ENTRY, 0)),
		      AND(BITS, BITS, VALUE(INTERNAL_TYPE_MASK)),
		      IF_EQUAL(BITS, VALUE(TYPE_METHOD_ENTRY), FOUND_ENTRY), LABEL(NO_ENTRY),
		      SET(ENTRY, VALUE(0)), IF_EQUAL(BITS, VALUE(TYPE_LEXICAL_SCOPE), HASH_CODE),
		      GO_TO(UNNAMED));
}

/* is_unchanged() in names.c computes the same hash. */
static void identify(struct walker *walker)
{
	WALKER_APPEND(
		walker, LABEL(FOUND_ENTRY), FOLLOW(DEFINITION, AT(ENTRY, ENTRY_DEFINITION)),
		MIX(DEFINITION_SIZE - DEFINITION_NAME, AT(DEFINITION, DEFINITION_NAME)),
		IF_NOT_EQUAL(KIND, VALUE(KIND_C_METHOD), HASH_CODE),
		FOLLOW(WALKER_ANCHOR, AT(DEFINITION, DEFINITION_CODE)), SET(CODE, VALUE(0)),
		GO_TO(NO_POSITION),

		LABEL(HASH_CODE), FOLLOW(BODY, AT(CODE, CODE_BODY)),
		MIX(BODY_LOCATION_SIZE, AT(BODY, BODY_PATH)), FOLLOW(OBJECT, AT(BODY, BODY_LABEL)),
		MIX(OBJECT_SIZE - STRING_LENGTH, AT(OBJECT, STRING_LENGTH)),
		FOLLOW(ADDRESS, AT(BODY, BODY_INSTRUCTIONS)),
		TRY_LOAD(4, SIZE, AT(BODY, BODY_WORD_COUNT), UNNAMED),
		SUBTRACT(WALKER_POSITION, WALKER_POSITION, REGISTER(ADDRESS)),
		SHIFT_RIGHT(WALKER_POSITION, WALKER_POSITION, VALUE(3)),
		/* YJIT leaves an older frame's pc there until it calls something. */
		IF_BELOW(WALKER_POSITION, AT(SIZE, 1), IDENTIFIED), LABEL(NO_POSITION),
		SET(WALKER_POSITION, VALUE(0)),

		LABEL(IDENTIFIED), MULTIPLY(BITS, IDENTITY, VALUE(ADDRESS_MASK + 1)),
		XOR(WALKER_METHOD, BITS, REGISTER(CODE)), AND(BITS, IDENTITY, VALUE(~ADDRESS_MASK)),
		XOR(WALKER_CHECK, BITS, REGISTER(ENTRY)));
}

/* While the collector runs, so may threads that have given up the global lock. */
static void note_collector(struct walker *walker, const struct ruby_layout *layout,
			   const struct runtime_image *image)
{
	uint32_t done = walker_new_label(walker);

	WALKER_APPEND(walker, TRY_LOAD(8, ADDRESS, IN_IMAGE(image, layout->machine), done),
		      TRY_LOAD(8, ADDRESS, AT(ADDRESS, layout->machine_collector), done),
		      TRY_LOAD(1, BITS, AT(ADDRESS, layout->collector_flags), done),
		      AND(BITS, BITS, VALUE(COLLECTOR_IS_RUNNING)), IF_EQUAL(BITS, VALUE(0), done),
		      TRY_LOAD(8, ADDRESS, AT(OBJECT, CONTEXT_THREAD), done),
		      TRY_LOAD(8, ADDRESS, AT(ADDRESS, layout->thread_blocking), done),
		      IF_NOT_EQUAL(ADDRESS, VALUE(0), done),
		      SET(WALKER_METHOD, VALUE(COLLECTOR_METHOD)), EMIT(VALUE(0)), LABEL(done));
}

struct target_error *ruby_write_walker(const struct ruby_layout *layout,
				       const struct runtime_image *image, struct memory *memory,
				       struct walker *walker)
{
	int frame_size = layout->release->frame_size;

	TRY_TARGET(walker_load_thread_local(walker, memory, &layout->context, OBJECT));
	WALKER_APPEND(walker, IF_EQUAL(OBJECT, VALUE(0), DONE),
		      LOAD64(END, AT(OBJECT, CONTEXT_STACK)), IF_EQUAL(END, VALUE(0), DONE),
		      LOAD64(SIZE, AT(OBJECT, CONTEXT_STACK_WORDS)),
		      LOAD64(FRAME, AT(OBJECT, CONTEXT_TOP_FRAME)), IF_EQUAL(FRAME, VALUE(0), DONE),
		      MULTIPLY(SIZE, SIZE, VALUE(8)), ADD(END, END, REGISTER(SIZE)),
		      SUBTRACT(FRAME, FRAME, VALUE(frame_size)));
	if (layout->machine_collector)
		note_collector(walker, layout, image);
	WALKER_APPEND(
		walker,
		/* The frames fill the stack from its end, and the first is only a placeholder. */
		LABEL(NEXT_FRAME), ADD(FRAME, FRAME, VALUE(frame_size)),
		IF_EQUAL(END, AT(FRAME, frame_size), DONE),
		IF_BELOW(END, AT(FRAME, frame_size), FAIL));
	classify_frame(walker);
	find_entry(walker);
	identify(walker);
	WALKER_APPEND(walker, IF_SEEN(SHOW));
	keep_names(walker, layout, image);
	WALKER_APPEND(walker, LABEL(SHOW), EMIT(REGISTER(FLAGS)), GO_TO(NEXT_FRAME),

		      LABEL(UNNAMED), SET(WALKER_METHOD, VALUE(0)), SET(WALKER_CHECK, VALUE(0)),
		      SET(WALKER_POSITION, VALUE(0)), SET(WALKER_ANCHOR, VALUE(0)), GO_TO(SHOW));
	return NULL;
}
