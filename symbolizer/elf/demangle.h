/* C++ and Rust names as perf prints them: with no parameter list, return type or Rust hash. */
#pragma once

#include "common/buffer.h"

/* Appends the readable form of `name`, or `name` itself, as buffer_printf() would. */
void demangle(struct buffer *out, const char *name);
