/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Finds the two stacks of a Go thread. The runtime's structures point at each other, which proves
 * them, so this needs nothing from user space and works from a process's first sample.
 */
#pragma once

#include "bpf/abi/go_thread.h"
#include "bpf/task.bpf.h"

/* Where runtime.m has `curg`: from Go 1.25 on, and before. It starts with `g0`. */
#define GO_CURRENT_OFFSET 184
#define GO_OLD_CURRENT_OFFSET 192
/* Go's own is the nearest to the thread pointer, unless the program's C code has some too. */
#define GO_THREAD_LOCALS_TRIED 16

/* The start of runtime.g, which stands for a goroutine or for a system stack. */
struct go_g {
	__u64 stack_bottom;
	__u64 stack_top;
	__u64 unused[4];
	__u64 m;
	__u64 saved_sp;
	__u64 saved_pc;
};

/* Reads the stack of the runtime.g in a field of `m`, if it points back at `m`. */
static __always_inline bool go_read_stack(__u64 m, __u64 offset, struct go_stack *out)
{
	__u64 address = read_user_word(m + offset);
	struct go_g g;

	if (!address || bpf_probe_read_user(&g, sizeof(g), (void *)address) || g.m != m)
		return false;
	*out = (struct go_stack){ g.stack_bottom, g.stack_top, g.saved_sp, g.saved_pc, address };
	return true;
}

/* Zeroes `out` unless `g` is a runtime.g of the thread that has `sp` in one of its stacks. */
__noinline int read_go_thread(__u64 g, __u64 sp, struct go_thread *out)
{
	__u64 m = read_user_word(g + __builtin_offsetof(struct go_g, m));

	if (!out)
		return false;
	*out = (struct go_thread){};
	if (!go_read_stack(m, 0, &out->system))
		return false;
	if (!go_read_stack(m, GO_CURRENT_OFFSET, &out->goroutine))
		go_read_stack(m, GO_OLD_CURRENT_OFFSET, &out->goroutine);
	if (go_stack_holds(&out->system, sp) || go_stack_holds(&out->goroutine, sp))
		return true;
	*out = (struct go_thread){};
	return false;
}

/* Go code keeps its runtime.g in a register. Other code leaves only the thread-local copy. */
__noinline int find_go_thread(__u64 g, __u64 sp, struct go_thread *out)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u64 pointer = THREAD_POINTER(task->thread);

	if (read_go_thread(g, sp, out))
		return true;
	for (__s64 word = 0; word < GO_THREAD_LOCALS_TRIED; word++) {
		g = read_user_word(pointer + THREAD_LOCAL_OFFSET(word));
		if (g && read_go_thread(g, sp, out))
			return true;
	}
	return false;
}
