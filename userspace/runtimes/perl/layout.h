/* Where Perl 5.32 and later keep their stacks, on 64-bit machines, and what the walker emits. */
#pragma once

#include "runtimes/reader/reader.h"

enum perl_offset {
	PERL_STACK_VALUES = 0,
	PERL_STACK_CONTEXTS = 8,
	PERL_STACK_PREVIOUS = 16,
	PERL_STACK_TOP = 32,
	PERL_STACK_TOP_CALL = 40,
	PERL_STACK_TYPE = 44,
	PERL_CONTEXT_TYPE = 0,
	PERL_CONTEXT_STATEMENT = 16,
	PERL_CONTEXT_RETURN = 48,
	PERL_CONTEXT_CODE = 72,
	PERL_CONTEXT_SIZE = 104,
	PERL_OPERATION_TYPE = 32,
	PERL_STATEMENT_LINE = 36,
	PERL_STATEMENT_FILE = 48, /* a C string with threads, and else a glob */
	PERL_STATEMENT_SEQUENCE = 60,
	PERL_STATEMENT_SIZE = 64,
	PERL_VALUE_BODY = 0,
	PERL_VALUE_FLAGS = 12,
	PERL_VALUE_ARRAY = 16,
	PERL_VALUE_SIZE = 24,
	/* In the bodies of values. */
	PERL_CODE_PACKAGE = 32,
	PERL_CODE_START = 40,
	PERL_CODE_GLOB = 56, /* or its name */
	PERL_CODE_FILE = 64,
	PERL_CODE_FLAGS = 92,
	PERL_CODE_SIZE = 96,
	PERL_GLOB_NAME = 32,
	PERL_GLOB_PACKAGE = 40,
	PERL_GLOB_SIZE = 48,
	PERL_HASH_LAST_BUCKET = 24,
	PERL_HASH_SIZE = 32,
	/* In the part of a hash that only packages and iterated hashes have. */
	PERL_PACKAGE_NAME = 0,
	PERL_PACKAGE_NAME_COUNT = 28,
	PERL_PACKAGE_SIZE = 32,
	/* Names are hash keys, which start with their hash. */
	PERL_KEY_LENGTH = 4,
	PERL_KEY_TEXT = 8,
};

enum perl_flag {
	PERL_CODE_IS_ANONYMOUS = 0x80,
	PERL_CODE_HAS_NAME = 0x8000, /* instead of a glob */
	PERL_CODE_IS_LEXICAL = 0x10000,
	PERL_HASH_HAS_EXTRA = 0x2000000,
	PERL_KEY_IS_UTF8 = 1,
	PERL_OPERATION_TYPE_MASK = 0x1ff,
	PERL_TYPE_MASK = 0xff,
	PERL_TYPE_CODE = 13,
	PERL_TYPE_FORMAT = 14,
};

/* What differs between builds. */
struct perl_layout {
	bool is_threaded;
	bool has_extra_in_body; /* else a hash's extra part follows its buckets */
	uint16_t stack;         /* in a threaded interpreter */
};

/*
 * A frame's method is its code value, if it has one, and its check is its statement. Both can be
 * freed, so its position is a hash of their names and the line.
 */
enum perl_frame_flag {
	PERL_IS_MAIN = MANAGED_FIRST_OWN_FLAG,
	PERL_IS_EVAL = MANAGED_FIRST_OWN_FLAG << 1,
	PERL_IS_REQUIRE = MANAGED_FIRST_OWN_FLAG << 2,
};

/* Each word is XORed into the hash, which is then multiplied by this. The top half is kept. */
#define PERL_HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15)
