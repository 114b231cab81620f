/*
 * The stage that puts the last touches to an unwound stack: it starts a precise event's stack at
 * the precise address, and finds out whether a chain of frame pointers reached the root.
 */
#pragma once

#include "unwind/unwinder.h"

struct error *stack_fixup_create(struct symbolizer *symbolizer, struct unwinder *unwinder,
				 uint32_t max_stack, struct sink *next, struct sink **out);
