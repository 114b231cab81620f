/*
 * What is known about a frame before one instruction: where the stack and frame pointers point, and
 * where the caller's frame pointer and the return address are. Instructions move a state forward.
 *
 * A settled state counts from the CFA, and so gives a rule. A trial state counts from the registers
 * at the place where it started. When a trial reaches a place whose state is settled, a return for
 * one, the difference settles the place where it started.
 */
#pragma once

#include "unwind/arch/architecture.h"

enum value_base {
	BASE_UNKNOWN,
	BASE_FRAME, /* the CFA, or in a trial the first stack pointer */
	BASE_FP,    /* the caller's frame pointer, or in a trial the first one */
	BASE_LINK,  /* likewise the link register */
	BASE_ZERO,
};

struct value {
	int32_t offset;
	uint8_t base;
	bool is_loaded; /* it is the word at that address */
};

/* A register that the caller needs back. */
struct preserved {
	struct value value;
	struct value home; /* where its first value is stored, if anywhere */
};

struct frame_state {
	struct value sp;
	struct preserved fp;
	struct preserved link;
	struct value link_copy; /* where the return address was last stored besides its home */
	/* The last two other registers that got a known value: big frames are made with them. */
	struct value scratch[2];
	uint8_t scratch_registers[2];

	struct value call_sp; /* the highest stack pointer at a call */
	bool has_called;
	bool has_lost_fp; /* it was zeroed unsaved, as the ABI asks of the outermost frame */
	bool is_pinned;   /* in a handler, whose frame pointer stays that of its method */
	bool is_root;
	bool is_guessed;
};

/* The settled state at a function's first instruction, and so at its return. */
struct frame_state frame_state_at_entry(const struct architecture *architecture);
struct frame_state frame_state_for_trial(const struct architecture *architecture);

void frame_state_apply(const struct architecture *architecture, struct frame_state *state,
		       const struct instruction *instruction);
/* Forgets what another path to the same place contradicts. True if `state` changed. */
bool frame_state_merge(struct frame_state *state, const struct frame_state *other);
/* The settled state where `trial` started, given that it has arrived at `known`. */
bool frame_state_solve(const struct architecture *architecture, const struct frame_state *trial,
		       const struct frame_state *known, struct frame_state *out);
/* The rule of a settled state, which may be of kind NONE. */
struct unwind_rule frame_state_rule(const struct frame_state *state);

static inline bool value_is(struct value value, enum value_base base)
{
	return value.base == base && !value.is_loaded;
}
