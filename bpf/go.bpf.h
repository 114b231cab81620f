/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finds the two stacks of the current thread, if it is Go's. */
#pragma once

#include "bpf/task.bpf.h"
#include "bpf/unwind/go.h"

static __always_inline bool go_read(void *memory, __u64 address, void *out, __u32 size)
{
	(void)memory;
	return may_be_mapped(address) && bpf_probe_read_user(out, size, (void *)address) == 0;
}

/* A global function is verified once, however many paths lead to it. */
__noinline int read_go_thread(__u64 g, __u64 sp, struct go_thread *out)
{
	return out && go_read_thread(NULL, g, sp, out);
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
