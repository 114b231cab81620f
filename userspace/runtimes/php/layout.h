/* Where PHP 8 keeps its stack, on 64-bit machines, and what its walker tells describe(). */
#pragma once

#include "runtimes/reader/reader.h"

enum php_offset {
	PHP_FRAME_INSTRUCTION = 0,
	PHP_FRAME_FUNCTION = 24,
	PHP_FRAME_THIS = 32,
	PHP_FRAME_FLAGS = 40,
	PHP_FRAME_CALLER = 48,
	PHP_FUNCTION_KIND = 0,
	PHP_FUNCTION_FLAGS = 4,
	PHP_FUNCTION_NAME = 8,
	PHP_FUNCTION_CLASS = 16,
	PHP_CLASS_NAME = 8,
	PHP_GENERATOR_FRAME = 56,
	PHP_STRING_TYPE = 4,
	PHP_STRING_LENGTH = 16,
	PHP_STRING_TEXT = 24,
	PHP_INSTRUCTION_LINE = 24,
	PHP_INSTRUCTION_SIZE = 32,
};

enum php_function_kind {
	PHP_INTERNAL_FUNCTION = 1,
	PHP_USER_FUNCTION = 2,
	PHP_EVAL_CODE = 4,
};

/* What differs between versions. */
struct php_layout {
	uint16_t current_frame; /* in executor_globals */
	/* In a function. Its first line follows its file. */
	uint16_t instruction_count;
	uint16_t instructions;
	uint16_t file;
	int16_t generator_parent; /* from a generator's placeholder frame */
};

static inline uint32_t php_first_line_offset(const struct php_layout *layout)
{
	return layout->file + 8;
}

/*
 * A frame's method is its function, and its position its line. Its check is a hash of its name,
 * class and file, since a request's functions are freed when it ends.
 */
enum php_frame_flag {
	/*
	 * The kernel could not read all that, as a worker maps opcache's pages only when it touches
	 * them. The check is then the frame's instruction.
	 */
	PHP_IS_UNREAD = MANAGED_FIRST_OWN_FLAG,
	PHP_IS_OUTERMOST = MANAGED_FIRST_OWN_FLAG << 1,
};

/* Of a longer string, only the length and this many last bytes are hashed. */
