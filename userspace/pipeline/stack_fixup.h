/*
 * The last stage that edits a stack. It finds out whether a chain of frame pointers reached the
 * root, starts a precise event's stack at the precise address, and drops the meaningless user frame
 * of a task that was sampled inside fork, exec or exit.
 */
#pragma once

#include "stream/sink.h"
#include "unwind/unwinder.h"

/* `unwinder` is NULL for a recording, whose chains of frame pointers stay as they are. */
struct error *stack_fixup_create(struct symbolizer *symbolizer, struct unwinder *unwinder,
				 uint32_t max_stack, struct sink *next, struct sink **out);
