/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Finds the two stacks of a Go thread, in the BPF program and in user space. The runtime's
 * structures point at each other, which proves them, so this works from a process's first sample.
 * The file that includes this defines go_read().
 */
#pragma once

#include <stdbool.h>

#include "bpf/abi/go_thread.h"

/* Where runtime.m has `curg`: from Go 1.25 on, and before. It starts with `g0`. */
#define GO_CURRENT_OFFSET 184
#define GO_OLD_CURRENT_OFFSET 192
/* Go's own is the nearest to the thread pointer, unless the program's C code has some too. */
#define GO_THREAD_LOCALS_TRIED 16

#define GO_INLINE static inline __attribute__((always_inline))

/* The start of runtime.g, which stands for a goroutine or for a system stack. */
struct go_g {
	__u64 stack_bottom;
	__u64 stack_top;
	__u64 unused[4];
	__u64 m;
	__u64 saved_sp;
	__u64 saved_pc;
};

/* Reads the target's memory. */
static bool go_read(void *memory, __u64 address, void *out, __u32 size);

GO_INLINE __u64 go_read_word(void *memory, __u64 address)
{
	__u64 word;

	return go_read(memory, address, &word, sizeof(word)) ? word : 0;
}

/* Reads the stack of the runtime.g in a field of `m`, if it points back at `m`. */
GO_INLINE bool go_read_stack(void *memory, __u64 m, __u64 offset, struct go_stack *out)
{
	__u64 address = go_read_word(memory, m + offset);
	struct go_g g;

	if (!go_read(memory, address, &g, sizeof(g)) || g.m != m)
		return false;
	*out = (struct go_stack){ g.stack_bottom, g.stack_top, g.saved_sp, g.saved_pc, address };
	return true;
}

/* Zeroes `out` unless `g` is a runtime.g of the thread that has `sp` in one of its stacks. */
GO_INLINE bool go_read_thread(void *memory, __u64 g, __u64 sp, struct go_thread *out)
{
	__u64 m = go_read_word(memory, g + __builtin_offsetof(struct go_g, m));

	*out = (struct go_thread){};
	if (!go_read_stack(memory, m, 0, &out->system))
		return false;
	if (!go_read_stack(memory, m, GO_CURRENT_OFFSET, &out->goroutine))
		go_read_stack(memory, m, GO_OLD_CURRENT_OFFSET, &out->goroutine);
	if (go_stack_holds(&out->system, sp) || go_stack_holds(&out->goroutine, sp))
		return true;
	*out = (struct go_thread){};
	return false;
}
