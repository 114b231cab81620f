/* Where a build of CRuby keeps what a stack is named from. Offsets are in bytes. */
#pragma once

#include "runtimes/reader/thread_local.h"

/* What all known releases agree on. */
enum {
	CONTEXT_STACK = 0,
	CONTEXT_STACK_WORDS = 8,
	CONTEXT_TOP_FRAME = 16,
	CONTEXT_THREAD = 48,
	COLLECTOR_IS_RUNNING = 0x20, /* among its flags */

	FRAME_PC = 0,
	FRAME_CODE = 16, /* an instruction sequence, or a block that is written in C */
	FRAME_ENVIRONMENT = 32,

	ENVIRONMENT_FLAGS = 0,
	ENVIRONMENT_OUTER = -8,
	ENVIRONMENT_ENTRY = -16,

	OBJECT_CLASS = 8,
	OBJECT_SIZE = 40, /* the least that any object takes */
	STRING_LENGTH = 16,
	STRING_TEXT = 24,
	ARRAY_EMBEDDED = 16,
	ARRAY_LENGTH = 16,
	ARRAY_ELEMENTS = 32,
	SPECIAL_VARIABLES_ENTRY = 8,
	C_BLOCK_FUNCTION = 16,

	CODE_BODY = 16,
	BODY_WORD_COUNT = 4,
	BODY_INSTRUCTIONS = 8,
	BODY_PATH = 64,
	BODY_BASE_LABEL = 72,
	BODY_LABEL = 80,
	BODY_FIRST_LINE = 88,
	BODY_LOCATION_SIZE = 32, /* from the path on */
	BODY_SIZE = 184,         /* as far as it is read */

	/* From `body_lines` on. Each row starts with its line. */
	LINES_ROWS = 0,
	LINES_COUNT = 16,
	LINES_INDEX = 24,
	LINES_ROW_SIZE = 12,

	ENTRY_DEFINITION = 16,
	ENTRY_OWNER = 32,
	DEFINITION_CODE = 8, /* an instruction sequence or a C function */
	DEFINITION_NAME = 32,
	DEFINITION_SERIAL = 40,
	DEFINITION_SIZE = 48,

	/* Ruby 3.1 keeps a class's variables in a hash table, and 3.2 in an array with a shape. */
	CLASS_EXTENSION = 24,
	EXTENSION_VARIABLES = 8,
	TABLE_ROW_COUNT = 40,
	TABLE_ROWS = 48,
	TABLE_SIZE = 56,
	ROW_KEY = 8,
	ROW_VALUE = 16,
	ROW_SIZE = 24,
	CLASS_VARIABLES = 32,
	OBJECT_SHAPE = 4,
	SHAPE_KEY = 8,
	SHAPE_VARIABLE_COUNT = 16,
	SHAPE_PARENT = 28,
	SHAPE_SIZE = 32,
};

/* The first word of an object. */
enum {
	TYPE_MASK = 0x1f,
	TYPE_CLASS = 0x02,
	TYPE_MODULE = 0x03,
	TYPE_STRING = 0x05,
	TYPE_ARRAY = 0x07,
	INTERNAL_TYPE_MASK = 0xf01f,
	TYPE_LEXICAL_SCOPE = 0x101a,
	TYPE_SPECIAL_VARIABLES = 0x201a,
	TYPE_METHOD_ENTRY = 0x601a,
	TYPE_CODE = 0x701a,
	STRING_IS_SEPARATE = 1 << 13,
	ARRAY_IS_EMBEDDED = 1 << 13,
};

/* Symbols are listed by serial number, in pages of pairs that start with the text. */
enum {
	SYMBOL_OPERATORS = 256, /* each of these ids is its own serial number */
	SYMBOL_SCOPE_BITS = 4,
	SYMBOL_PAGE_BITS = 9,
};

enum class_storage {
	CLASS_IN_TABLE,
	CLASS_IN_SHAPE,
	CLASS_IN_FIELDS,
};

struct ruby_release {
	const char *version; /* how `ruby_version` starts */
	uint8_t frame_size;
	uint8_t body_lines;
	uint8_t body_method; /* the sequence of the method that holds a block */
	uint8_t singleton_bit;
	bool has_short_strings; /* an embedded string has its length among its flags */
	bool has_tagged_first_line;
	enum class_storage class_storage;
};

struct ruby_layout {
	const struct ruby_release *release;
	struct thread_local context;
	struct extent image;
	struct extent evaluator; /* vm_exec() */
	uint64_t symbols;        /* the address of the variable that holds their pages */
	/* Offsets in a class, or else the ids of its variables. */
	uint64_t class_name;
	uint64_t class_attached; /* the object that a singleton class belongs to */
	uint64_t machine;        /* the address of the pointer to the virtual machine */
	uint32_t machine_shapes; /* for CLASS_IN_SHAPE */
	/* These three are 0 where the collector's work cannot be told apart. */
	uint32_t machine_collector;
	uint32_t collector_flags;
	uint32_t thread_blocking; /* set while it runs without the global lock */
	uint64_t zjit_entry;      /* the address of a variable that is set once ZJIT is on, or 0 */
};
