/* Reads Ruby's objects. Each function checks the types that it meets, and fails on any other. */
#pragma once

#include "runtimes/ruby/layout.h"

struct ruby_heap {
	const struct ruby_layout *layout;
	struct memory *memory;
};

bool ruby_has_type(const struct ruby_heap *heap, uint64_t object, uint64_t type);
/* These give 0 if there is none. */
uint64_t ruby_array_element(const struct ruby_heap *heap, uint64_t array, uint64_t index);
uint64_t ruby_symbol_string(const struct ruby_heap *heap, uint64_t id);
/* `field` is the layout's `class_name` or `class_attached`. */
uint64_t ruby_class_field(const struct ruby_heap *heap, uint64_t class, uint64_t field);
/* Appends the text of a string, unless it is empty or holds a NUL. */
bool ruby_append_string(const struct ruby_heap *heap, uint64_t string, struct buffer *out);
bool ruby_string_equals(const struct ruby_heap *heap, uint64_t string, const char *text);
