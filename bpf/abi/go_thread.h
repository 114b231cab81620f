/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A thread of a Go program moves between two stacks: that of the goroutine that it is running, and
 * its own system stack, for the runtime and for C. Only the runtime's structures link the two.
 */
#pragma once

#include <linux/types.h>

struct go_stack {
	__u64 bottom;
	__u64 top;
	/* Where the thread last left this stack. Stale while it runs there. */
	__u64 saved_sp;
	__u64 saved_pc;
	__u64 g; /* the address of its runtime.g */
};

struct go_thread {
	struct go_stack system;    /* all 0 unless the thread is Go's */
	struct go_stack goroutine; /* all 0 while it is between goroutines */
};

static inline int go_stack_holds(const struct go_stack *stack, __u64 address)
{
	return address >= stack->bottom && address < stack->top;
}
