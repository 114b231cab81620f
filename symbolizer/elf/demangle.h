/* C++ and Rust names as perf prints them: with no parameter list, return type or Rust hash. */
#pragma once

#include "common/buffer.h"

/*
 * Appends the readable form of `name`, or `name` itself, as buffer_printf() would. Template
 * arguments that are too long to show, or too new to read, become "<...>".
 */
void demangle(struct buffer *out, const char *name);
