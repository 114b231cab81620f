/*
 * Rewrites a mangled C++ name into one that an older demangler reads. C++20's constraints and the
 * declarations that newer compilers put before template arguments are left out, as is the outermost
 * parameter list. They count in the numbering of back-references, so those are all spelled out.
 */
#pragma once

#include "common/buffer.h"

enum name_detail {
	NAME_WITH_ARGUMENTS,
	NAME_WITHOUT_ARGUMENTS, /* each template's read "..." */
};

/* Fills the empty `out` with a string. False if `name` is unsound, or would grow past `limit`. */
bool mangled_name_simplify(const char *name, enum name_detail detail, size_t limit,
			   struct buffer *out);
