/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the kernel knows about why a task is off its CPU. */
#pragma once

#include "bpf/task.bpf.h"

/* __TASK_STOPPED, __TASK_TRACED and TASK_FROZEN. */
#define STOPPED_STATES (0x4 | 0x8 | 0x8000)

/* A bit for each of FUTEX_LOCK_PI and FUTEX_LOCK_PI2, then for FUTEX_WAIT and FUTEX_WAIT_BITSET. */
#define FUTEX_LOCKS (1 << 6 | 1 << 13)
#define FUTEX_WAITS (FUTEX_LOCKS | 1 << 0 | 1 << 9)
/* What the futex of a mutex with waiters holds, in glibc, in Rust and in Go. */
#define CONTENDED_MUTEX 2

struct rq {
	__u64 clock;
} RELOCATED;

/* A cgroup's queue on one CPU. */
struct cfs_rq {
	struct rq *rq;
	int throttle_count; /* of itself and its ancestors */
	__u64 throttled_clock_pelt_time;
	__u64 throttled_clock_self;
	__u64 throttled_clock_self_time;
} RELOCATED;

struct pt_regs {
	SYSTEM_CALL_FIELDS
} RELOCATED;

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
} RELOCATED;

struct files_struct {
	struct fdtable *fdt;
} RELOCATED;

/* The thread's saved registers, as far as they describe a system call. */
struct system_call {
	__s32 number;
	__u64 arguments[3];
};

static __always_inline __u64 read_kernel_word(const void *address)
{
	__u64 word;

	bpf_probe_read_kernel(&word, sizeof(word), address);
	return word;
}

static __always_inline struct system_call task_system_call(struct task_struct *task)
{
	const struct pt_regs *saved = (const void *)bpf_task_pt_regs(task);

	if (task->flags & PF_KTHREAD || IS_IN_32_BIT_CALL(task->thread_info))
		return (struct system_call){ .number = -1 };
	return (struct system_call){ SAVED_SYSTEM_CALL(saved) };
}

/* The futex that the call waits on, or 0. */
static __always_inline __u64 awaited_futex(const struct system_call *call)
{
	return call->number == SYSTEM_CALL_FUTEX && FUTEX_WAITS >> (call->arguments[1] & 0x1f) & 1
		       ? call->arguments[0]
		       : 0;
}

static __always_inline enum file_kind file_kind_of(struct task_struct *task, __u64 fd)
{
	const struct fdtable *table = task->files->fdt;

	if (fd >= table->max_fds)
		return FILE_IS_UNKNOWN;
	struct file *file = (void *)read_kernel_word(BPF_CORE_READ(table, fd) + fd);

	/* The bits of S_IFMT. */
	switch (file ? BPF_CORE_READ(file, f_inode, i_mode) >> 12 : 0) {
	case 001:
	case 002:
		return FILE_IS_PIPE;
	case 004:
	case 006:
	case 010:
		return FILE_IS_STORED;
	case 014:
		return FILE_IS_SOCKET;
	default:
		return FILE_IS_UNKNOWN;
	}
}

static __always_inline __u64 only_polled_entry(const struct system_call *call)
{
	return SYSTEM_CALL_IS_POLL(call->number) && call->arguments[1] == 1 ? call->arguments[0]
									    : 0;
}

/* Only the current task's memory can be read, so the file of another's poll is for user space. */
static __always_inline struct record_call
describe_call(struct task_struct *task, const struct system_call *call, bool is_current)
{
	struct record_call out = { .number = call->number };
	__u64 fd = call->arguments[0];

	if (call->number < 0)
		return out;
	if (call->number == SYSTEM_CALL_FUTEX) {
		out.is_for_mutex = FUTEX_LOCKS >> (call->arguments[1] & 0x1f) & 1 ||
				   (__u32)call->arguments[2] == CONTENDED_MUTEX;
		return out;
	}
	if (only_polled_entry(call) && is_current) {
		fd = (__u32)read_user_word(call->arguments[0]);
	} else if (SYSTEM_CALL_IS_POLL(call->number) || SYSTEM_CALL_IS_SELECT(call->number)) {
		if (!(__u32)(SYSTEM_CALL_IS_POLL(call->number) ? call->arguments[1] : fd))
			out.file_kind = FILE_IS_ABSENT;
		return out;
	}
	out.file_kind = file_kind_of(task, fd);
	return out;
}

/* This field and `on_cpu` exist only with CONFIG_SMP. */
static __always_inline __u32 task_cpu(struct task_struct *task)
{
	return bpf_core_field_exists(struct thread_info, cpu) ? task->thread_info.cpu : 0;
}

static __always_inline void describe_throttling(struct task_struct *task, struct record_switch *out)
{
	if (!bpf_core_field_exists(struct cfs_rq, throttle_count))
		return;
	const struct cfs_rq *queue = task->se.cfs_rq;

	out->flags |= queue->throttle_count ? SWITCH_THROTTLED : 0;
	/* Since Linux 6.6. The older clock leaves out a throttling that is under way. */
	if (bpf_core_field_exists(struct cfs_rq, throttled_clock_self)) {
		__u64 since = queue->throttled_clock_self;
		__u64 now = queue->rq->clock;

		out->throttled_time =
			queue->throttled_clock_self_time + (since && now > since ? now - since : 0);
	} else if (bpf_core_field_exists(struct cfs_rq, throttled_clock_pelt_time)) {
		out->throttled_time = queue->throttled_clock_pelt_time;
	}
}

static __always_inline void describe_switch(struct task_struct *task, enum switch_step step,
					    struct record_switch *out)
{
	*out = (struct record_switch){
		.run_time = task->se.sum_exec_runtime,
		.count = task->nvcsw + task->nivcsw,
		.cpu = task_cpu(task),
		.step = step,
	};
	describe_throttling(task, out);
}

/* NOLINTBEGIN(clang-analyzer-core.uninitialized.Assign): a dead case in the macro */
static __always_inline __u8 blocking_flags(struct task_struct *task)
{
	bool is_stopped = task->__state & STOPPED_STATES || BPF_CORE_READ_BITFIELD(task, frozen);

	return (is_stopped ? SWITCH_STOPPED : 0) |
	       (BPF_CORE_READ_BITFIELD(task, in_iowait) ? SWITCH_FOR_IO : 0);
}

/* Its type differs between versions, which this macro allows for. */
static __always_inline bool task_is_on_cpu(struct task_struct *task)
{
	if (!bpf_core_field_exists(struct task_struct, on_cpu))
		return task == bpf_get_current_task_btf();
	return BPF_CORE_READ_BITFIELD(task, on_cpu);
}
/* NOLINTEND(clang-analyzer-core.uninitialized.Assign) */
