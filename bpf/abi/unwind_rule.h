/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A compact rule for getting from a frame to its caller, and the registers that it works on. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#define UNWIND_PAGE_SIZE 4096
#define UNWIND_LOWEST_ADDRESS 4096

/* The CFA, or canonical frame address, is the caller's stack pointer. */
enum unwind_rule_kind {
	UNWIND_RULE_NONE,    /* nothing is known */
	UNWIND_RULE_SP,      /* CFA = sp + cfa_offset */
	UNWIND_RULE_FP,      /* CFA = fp + cfa_offset */
	UNWIND_RULE_SIGNAL,  /* the three offsets locate the interrupted sp, pc and fp from sp */
	UNWIND_RULE_ROOT,    /* the outermost frame */
	UNWIND_RULE_COMPLEX, /* needs every register and the full CFI */
	/* These lead from Go's system stack to the goroutine's. See go_thread.h. */
	UNWIND_RULE_GO_SWITCH, /* CFA = the goroutine's saved sp + cfa_offset */
	UNWIND_RULE_GO_GROWTH, /* the caller is at the goroutine's saved sp and pc */
	UNWIND_RULE_GO_C_CALL, /* the goroutine is at sp + fp_offset, and its depth just below */
};

enum unwind_rule_flag {
	UNWIND_FP_SAVED = 1 << 0,       /* the caller's fp is at CFA + fp_offset */
	UNWIND_FP_AT_FP = 1 << 1,       /* ...or rather at fp + fp_offset */
	UNWIND_CFA_INDIRECT = 1 << 2,   /* the CFA is stored at that address: a realigned stack */
	UNWIND_RETURN_IN_LINK = 1 << 3, /* else it is at CFA + return_offset */
	UNWIND_GUESSED = 1 << 4,        /* frame pointers, for want of anything better */
	UNWIND_OTHER_STACK = 1 << 5,    /* the caller's frame may lie anywhere */
	UNWIND_NEVER_CALLS = 1 << 6,    /* its return address was planted, not left by a call */
	UNWIND_RETURN_AT_FP = 1 << 7,   /* the return address is at fp + return_offset */
	UNWIND_INTERRUPTS = 1 << 8,     /* it returns to an instruction that it interrupted */
};

/* Has no padding, so rules compare and hash as bytes. */
struct unwind_rule {
	__s32 cfa_offset;
	__s32 return_offset;
	__s32 fp_offset;
	__u16 kind;
	__u16 flags;
};

/* A frame record is the saved frame pointer and then the return address, on both architectures. */
#define UNWIND_FRAME_POINTER_RULE                                                                  \
	((struct unwind_rule){ .kind = UNWIND_RULE_FP,                                             \
			       .cfa_offset = 16,                                                   \
			       .return_offset = -8,                                                \
			       .fp_offset = -16,                                                   \
			       .flags = UNWIND_FP_SAVED })

struct unwind_state {
	__u64 pc;
	__u64 sp;
	__u64 fp;
	__u64 link;          /* meaningful only while interrupted */
	__u64 address_mask;  /* strips pointer authentication from return addresses */
	bool is_interrupted; /* `pc` is the next instruction to run, not a return address */
};

/* Where to look the rule up. A return address may lie past the end of the function that called. */
static inline __u64 unwind_lookup_address(const struct unwind_state *state)
{
	return state->pc - !state->is_interrupted;
}

/* The address to record. A trampoline is returned to without ever having called. */
static inline __u64 unwind_frame_address(const struct unwind_state *state,
					 const struct unwind_rule *rule)
{
	if (rule->kind == UNWIND_RULE_SIGNAL || (rule->flags & UNWIND_NEVER_CALLS))
		return state->pc;
	return unwind_lookup_address(state);
}
