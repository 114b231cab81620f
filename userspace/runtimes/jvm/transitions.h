/*
 * Unwind rules for HotSpot's interpreter, and for the adapters between it and compiled code.
 *
 * An interpreted frame hangs on the frame pointer, and holds its caller's stack pointer, as the
 * callee grows the caller's frame by its own locals. Before that frame is made and after it is
 * gone, the caller's stack pointer and the return address move between registers and the stack.
 */
#pragma once

#include "common/cursor.h"
#include "unwind/spans.h"

enum transition_kind {
	TRANSITION_BYTECODES, /* it starts in an interpreted frame */
	TRANSITION_ENTRY,     /* it is called as an interpreted method is */
	TRANSITION_ADAPTER,   /* it is called as a compiled method is */
};

/* Adds the rules of `code`, which lies at `offset`. Any gap before it gets the interpreter's. */
void transitions_add_rules(struct cursor code, uint64_t offset, enum transition_kind kind,
			   uint32_t version, struct span_list *list);
