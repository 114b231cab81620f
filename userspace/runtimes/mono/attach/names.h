/* Spells a running Mono's methods from its memory, as the hook does from inside. */
#pragma once

#include "runtimes/mono/attach/layout.h"

/* Both replace the text in `name`, and are false if anything on the way looks wrong. */

/* `is_dynamic` says that the method can be freed while its domain lives. */
bool mono_name_method(const struct mono_layout *layout, struct memory *memory, uint64_t method,
		      struct buffer *name, bool *is_dynamic);
/* False unless `info` is the MonoTrampInfo of just this code. */
bool mono_name_trampoline(struct memory *memory, uint64_t info, uint64_t start, uint32_t size,
			  struct buffer *name);
