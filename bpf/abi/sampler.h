/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What user space tells the BPF sampler, and the records that it gets back. */
#pragma once

#include "bpf/abi/go_thread.h"
#include "bpf/abi/probe.h"
#include "bpf/abi/trace.h"
#include "bpf/abi/unwind_rule.h"
#include "bpf/abi/wait.h"
#include "bpf/abi/walker.h"

#if defined(__TARGET_ARCH_arm64) || defined(__aarch64__)
#include "bpf/arch/arm64.h"
#else
#include "bpf/arch/x86_64.h"
#endif

#define SAMPLER_COUNTERS 64
#define SAMPLER_READ_COUNTERS 8 /* in all the groups that are read together */
#define SAMPLER_KERNEL_FRAMES 127
#define SAMPLER_USER_FRAMES 4096
#define SAMPLER_PID_LIMIT (1 << 22) /* the kernel's PID_MAX_LIMIT */
/* A ring record's size is 16 bits, and the kernel adds a header. */
#define SAMPLER_RECORD_LIMIT (65536 - 64)

#define NO_SAMPLER_COUNTER 0xff
#define SAMPLER_MAY_GOTO 0xe5 /* the opcode BPF_JMP | BPF_JCOND */

/* Each CPU's workspaces. One that is not needed is left out only at the end. */
enum {
	OVERFLOW_WORKSPACE,
	SCHEDULER_WORKSPACE,
	FIRST_PROBE_WORKSPACE,
	WORKSPACE_COUNT = FIRST_PROBE_WORKSPACE + 4,
};

enum sampler_filter {
	FILTER_NONE,
	FILTER_PROCESSES, /* marked processes, and those that they fork */
	FILTER_THREADS,   /* marked threads */
};

struct sampler_counter {
	bool wants_kernel_stack;
	__u8 first_read; /* its group's place among the counters that are read */
	__u8 read_count;
};

/* Fixed before loading, so that the verifier prunes what is not used. */
struct sampler_config {
	__u64 seed; /* random, so that no process can work out another's keys in the rule cache */
	__u64 cgroup_id;
	__u32 filter;
	__u32 pid_namespace; /* the inode of the profiler's, or 0 for the initial one */
	__u32 launched_pid;  /* ignored until it execs */
	__u32 profiler_pid;
	__u32 max_stack;
	__u32 read_count;
	__u32 workspace_count; /* of each CPU */
	__u64 allocation_period;
	__u8 allocation_counter; /* these three may be NO_SAMPLER_COUNTER */
	__u8 lock_counter;
	__u8 exception_counter;
	__u8 wait_counter; /* that of off-CPU time, or else that of locks */
	bool has_waits;    /* of any kind, or only for futexes */
	bool has_off_cpu;
	bool has_cgroup; /* perf events filter by themselves */
	bool follows_frame_pointers;
	bool has_skipped;
	struct sampler_counter counters[SAMPLER_COUNTERS];
};

/* One for each CPU, mapped into user space. A cache line of its own keeps CPUs apart. */
struct sampler_cpu {
	__u64 selected;   /* samples that passed the filter */
	__u64 lost;       /* those that found the ring full */
	__u32 copy_limit; /* set by user space, which lowers it under load */
	__u32 is_sampled;
	/* Of enum wake_cause: what the CPU is handling, if anything. */
	__u8 interrupt_cause;
	__u8 softirq_cause;
	bool has_own_packets; /* a thread, and not a device, gave rise to those that it receives */
	__u64 last_counts[SAMPLER_READ_COUNTERS];
	__u64 counted[SAMPLER_READ_COUNTERS]; /* by the selected tasks */
	__u64 trace_hits[SAMPLER_COUNTERS];
} __attribute__((aligned(64)));

struct sampler_marks {
	__u64 words[SAMPLER_PID_LIMIT / 64];
};

#define SAMPLER_SKIPPED_SLOTS 8192

/*
 * The processes that are not sampled, each in the slot of its pid. A key stops matching as soon as
 * the process execs or changes cgroup, or its pid is reused, since its service may then be another.
 */
struct sampler_skipped {
	__u64 keys[SAMPLER_SKIPPED_SLOTS];
};

static inline __u64 sampler_skipped_key(__u64 address_space, __u64 cgroup_id)
{
	return address_space ^ cgroup_id << 1;
}

enum record_end {
	END_ROOT, /* or there is no user stack */
	END_COPY, /* a record_copy follows */
	END_DEPTH,
	END_BAD_FRAME,
	END_FRAME_POINTER,
	END_ABI,
	END_IN_ENTRY,
	END_COUNT,
};

enum record_flag {
	RECORD_GUESSED = 1 << 0,
	RECORD_SHORTENED = 1 << 1, /* the copy was cut to keep up */
	/* Only SWITCH_OUT is a sample. Its data address is the futex that it waits on, or 0. */
	RECORD_SWITCH = 1 << 2,
	RECORD_IN_EXEC_OR_EXIT = 1 << 3,
	RECORD_HAS_MANAGED = 1 << 4,
	RECORD_FREE = 1 << 6, /* not a sample: the allocation at the data address is gone */
	RECORD_HAS_DETAIL = 1 << 7,
	RECORD_HAS_LABELS = 1 << 8,
};

/*
 * Followed by a record_detail, a record_switch or the group's counts, the kernel frames and the
 * user frames, then perhaps a record_managed with labels and one with frames, then perhaps a
 * record_copy.
 */
struct record_header {
	__u64 time;
	__u64 period;
	__u64 address; /* where the event struck; a precise event knows it best */
	__u64 data_address;
	__u64 address_space;
	__u64 cgroup_id;
	__u32 pid;
	__u32 tid;
	__u16 cpu;
	__u16 user_depth;
	__u8 kernel_depth;
	__u8 counter;
	__u16 end : 4;
	__u16 flags : 12;
};

/* Where a user frame is, from the sample's own stack pointer. */
struct record_position {
	__s32 sp;
	__s32 fp;
};

/* Followed by the positions of the first user frames, the walker's frames and its kept blocks. */
struct record_managed {
	__u64 first_sp;
	__u32 serial;
	__u16 native_count;
	__u16 frame_count;
	__u64 bias;       /* as the walker left it */
	__u64 code_start; /* of the executable */
	__u32 executable; /* its key */
	__u16 kept_size;
	__u16 is_done;
};

/* Followed by the stack from the red zone up, in whole words. Absent pages are zeros. */
struct record_copy {
	__u64 registers[PT_REGS_WORDS];
	struct go_thread go_thread;
	/* The last `other_size` bytes are from here instead: a Go thread's other stack. */
	__u64 other_start;
	__u32 other_size;
	__u32 size;
	__u8 has_all_registers; /* else only the pc, sp and fp, and the link if interrupted */
	__u8 is_interrupted;
};

/* A thread that was off the CPU already. Its stack is for user space to read, after END_COPY. */
struct record_waiting {
	struct record_header header;
	struct record_switch details;
	__u64 kernel_frames[SAMPLER_KERNEL_FRAMES];
	__u64 registers[PT_REGS_WORDS];
	__u64 thread_pointer;
	__u64 stack_top;   /* ~0 if unknown */
	__u64 only_polled; /* the address of the struct pollfd, in a poll of one file */
};
