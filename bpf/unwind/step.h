/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * One step from a frame to its caller. The BPF program and the user-space unwinder both compile
 * this file, so they cannot disagree. It knows no architecture: the rules carry the differences.
 *
 * The including file defines unwind_read() and unwind_go_thread().
 */
#pragma once

#include "bpf/abi/go_thread.h"
#include "bpf/abi/unwind_rule.h"

struct unwind_memory;

/* Reads one word of the target's stack. */
static bool unwind_read(struct unwind_memory *memory, __u64 address, __u64 *value);
/* The stacks of a Go thread, or NULL. `goroutine` is the address of its runtime.g, or 0. */
static const struct go_thread *unwind_go_thread(struct unwind_memory *memory, __u64 goroutine);

enum unwind_result {
	UNWIND_STEPPED,
	UNWIND_AT_ROOT,     /* the frame has turned out to have no caller */
	UNWIND_UNREADABLE,  /* the stack is not there, or not in the copy */
	UNWIND_IMPLAUSIBLE, /* the rule led somewhere that no caller can be */
};

static inline enum unwind_result unwind_signal_frame(struct unwind_state *state,
						     const struct unwind_rule *rule,
						     struct unwind_memory *memory)
{
	__u64 context = state->sp;

	/* arm64 saves the link register after the frame pointer. Elsewhere it is never used. */
	if (!unwind_read(memory, context + rule->fp_offset, &state->fp) ||
	    !unwind_read(memory, context + rule->fp_offset + 8, &state->link) ||
	    !unwind_read(memory, context + rule->cfa_offset, &state->sp) ||
	    !unwind_read(memory, context + rule->return_offset, &state->pc))
		return UNWIND_UNREADABLE;
	state->is_interrupted = true;
	return UNWIND_STEPPED;
}

static inline enum unwind_result unwind_to_goroutine(struct unwind_state *state,
						     const struct unwind_rule *rule,
						     struct unwind_memory *memory)
{
	__u64 slot = state->sp + rule->fp_offset;
	__u64 goroutine = 0;
	__u64 sp = 0;

	if (rule->kind == UNWIND_RULE_GO_C_CALL &&
	    (!unwind_read(memory, slot, &goroutine) || !unwind_read(memory, slot - 8, &sp)))
		return UNWIND_UNREADABLE;
	/* A call to C from the system stack stays there, and saves no goroutine but a plain sp. */
	if (goroutine || !sp) {
		const struct go_thread *thread = unwind_go_thread(memory, goroutine);

		if (!thread)
			return UNWIND_UNREADABLE;
		if (rule->kind == UNWIND_RULE_GO_GROWTH) {
			state->sp = thread->goroutine.saved_sp;
			state->pc = thread->goroutine.saved_pc;
			state->is_interrupted = false;
			/* If the goroutine was preempted instead, only the scheduler is left. */
			return state->sp ? UNWIND_STEPPED : UNWIND_AT_ROOT;
		}
		/* A callback from C may have moved the goroutine's stack, but keeps the depth. */
		sp = goroutine ? thread->goroutine.top - sp : thread->goroutine.saved_sp;
	}
	state->sp = sp + rule->cfa_offset;
	state->is_interrupted = false;
	if (!unwind_read(memory, state->sp + rule->return_offset, &state->pc))
		return UNWIND_UNREADABLE;
	return state->pc < UNWIND_LOWEST_ADDRESS ? UNWIND_IMPLAUSIBLE : UNWIND_STEPPED;
}

/* Applies a rule of any kind but NONE, ROOT and COMPLEX. `state` is undefined after a failure. */
static inline __attribute__((always_inline)) enum unwind_result
unwind_step(struct unwind_state *state, const struct unwind_rule *rule,
	    struct unwind_memory *memory)
{
	if (rule->kind == UNWIND_RULE_SIGNAL)
		return unwind_signal_frame(state, rule, memory);
	if (rule->kind >= UNWIND_RULE_GO_SWITCH)
		return unwind_to_goroutine(state, rule, memory);

	__u64 cfa = (rule->kind == UNWIND_RULE_FP ? state->fp : state->sp) + rule->cfa_offset;
	__u64 return_address = state->link;
	__u64 fp = state->fp;
	__u64 lowest = rule->flags & UNWIND_OTHER_STACK ? 0 : state->sp;

	if ((rule->flags & UNWIND_CFA_INDIRECT) && !unwind_read(memory, cfa, &cfa))
		return UNWIND_UNREADABLE;
	/* Only an interrupted leaf can have no frame, which also rules out endless loops. */
	if (cfa < lowest || (cfa == state->sp && !state->is_interrupted))
		return UNWIND_IMPLAUSIBLE;

	if (rule->flags & UNWIND_FP_SAVED) {
		__u64 slot = (rule->flags & UNWIND_FP_AT_FP ? state->fp : cfa) + rule->fp_offset;

		/* In an epilogue, CFI goes on naming a slot that has already been popped. */
		if (slot >= lowest && !unwind_read(memory, slot, &state->fp))
			return UNWIND_UNREADABLE;
	}
	if (!(rule->flags & UNWIND_RETURN_IN_LINK)) {
		__u64 base = rule->flags & UNWIND_RETURN_AT_FP ? fp : cfa;

		if (!unwind_read(memory, base + rule->return_offset, &return_address))
			return UNWIND_UNREADABLE;
	} else if (!state->is_interrupted) {
		return UNWIND_IMPLAUSIBLE;
	}

	state->pc = return_address & state->address_mask;
	state->sp = cfa;
	state->is_interrupted = rule->flags & UNWIND_INTERRUPTS;
	return state->pc < UNWIND_LOWEST_ADDRESS ? UNWIND_IMPLAUSIBLE : UNWIND_STEPPED;
}
