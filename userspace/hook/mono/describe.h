/* Asks Mono about methods and classes. Only for Mono's own threads, while the world runs. */
#pragma once

#include "common/buffer.h"
#include "hook/mono/mono_api.h"

#define MAX_CLASS_NAME 512

struct method_text {
	struct buffer name;   /* as mono_method_full_name() gives it, with its NUL */
	struct buffer detail; /* as in formats/jit/mono_method_detail.h, or empty */
};

/* Replaces the text with the name of `owner` and the detail of `method`. False if out of memory. */
bool describe_method(struct method_text *text, MonoMethod *owner, MonoMethod *method);
/* Adds the source lines of the method's code at `start`, and returns how many. */
size_t describe_lines(struct buffer *lines, MonoMethod *method, const uint8_t *start);
/* "Namespace.Outer/Inner", cut to fit. */
void describe_class(char *name, size_t size, MonoClass *class);
/* False for arrays, pointers, type parameters and generic instances. */
bool is_defined_class(MonoClass *class);
