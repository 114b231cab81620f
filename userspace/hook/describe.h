/* Asks Mono about methods and classes. Only for Mono's own threads, while the world runs. */
#pragma once

#include "common/buffer.h"
#include "hook/mono_api.h"

/* Writes the detail that formats/mono_method_detail.h lays out into an empty buffer. */
void describe_method(struct buffer *detail, MonoMethod *method, bool is_from_aot);
/* Adds the source lines of the method's code at `start`, and returns how many. */
size_t describe_lines(struct buffer *lines, MonoMethod *method, const uint8_t *start);
/* "Namespace.Outer/Inner", cut to fit. */
void describe_class(char *name, size_t size, MonoClass *class);
/* False for arrays, pointers, type parameters and generic instances. */
bool is_defined_class(MonoClass *class);
