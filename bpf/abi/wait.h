/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the scheduler's programs say of a thread that leaves a CPU, is woken, and runs again. */
#pragma once

#include <linux/types.h>

#define THREAD_NAME_SIZE 16
#define NO_SYSTEM_CALL 0xffff /* in an interrupt, a fault, a kernel thread or a 32-bit process */

enum file_kind {
	FILE_IS_UNKNOWN,
	FILE_IS_ABSENT, /* a poll of no files */
	FILE_IS_STORED, /* a regular file, a folder or a block device */
	FILE_IS_SOCKET,
	FILE_IS_PIPE, /* or a character device */
};

/* The system call that a thread is in. */
struct record_call {
	__u16 number;
	/* Of a poll's only file, or else of the first argument, which need not be meant as one. */
	__u8 file_kind;
	__u8 is_for_mutex; /* a futex call that looks like a mutex's */
};

enum wake_cause {
	WOKEN_BY_THREAD,
	WOKEN_BY_TIMER,
	WOKEN_BY_NETWORK,
	WOKEN_BY_DISK,
	WOKEN_BY_INTERRUPT, /* of any other kind */
	WAKE_CAUSE_COUNT,
};

enum switch_step {
	SWITCH_OUT,
	SWITCH_WAKE_UP,
	SWITCH_IN,
};

enum switch_flag {
	SWITCH_RUNNABLE = 1 << 0,
	SWITCH_THROTTLED = 1 << 1, /* its cgroup is, on this CPU */
	SWITCH_FOR_IO = 1 << 2,    /* the kernel counts the wait as iowait */
	SWITCH_STOPPED = 1 << 3,
};

struct record_switch {
	__u64 run_time;       /* of the thread, so far */
	__u64 throttled_time; /* of its cgroup on `cpu`, so far; 0 if the kernel does not tell */
	__u32 count;          /* of the times that it has left a CPU, which names the wait */
	__u16 cpu;            /* whose queue it is on, or was on last */
	__u8 step;
	__u8 flags;
	struct record_call call; /* the thread's own, or at a wake-up the waker's */
	/* Only at a wake-up. */
	__u32 waker_tid;
	char waker_name[THREAD_NAME_SIZE];
	__u64 cause;
};
