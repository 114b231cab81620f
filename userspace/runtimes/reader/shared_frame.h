/*
 * Unwind rules for generated code whose blocks only jump to each other, and so all run in one
 * native frame. The stack pointer is the same at every jump, so what is left to pop before the next
 * one says how far it has moved at any other instruction. The one exception is a jump that follows
 * the push of a small number.
 */
#pragma once

#include "runtimes/reader/code.h"
#include "symbolizer/elf/symbols.h"

/* An x86-64 frame that leaves the frame pointer alone. `size` includes the return address. */
#define SHARED_FRAME_RULE(size)                                                                    \
	((struct unwind_rule){ .kind = UNWIND_RULE_SP, .cfa_offset = (size), .return_offset = -8 })

/* For a code_reader's find(). Gives what has been written of the page around `address`. */
bool shared_frame_find_code(struct memory *memory, uint64_t address, struct unwind_rule at_jumps,
			    const char *name, struct runtime_code *code);
/* The same for code that lies within `bounds`, among other frames' code, and may be freed. */
bool shared_frame_find_within(struct memory *memory, uint64_t address, struct extent bounds,
			      struct unwind_rule at_jumps, const char *name,
			      struct runtime_code *code);
