/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the sampler needs to know about a task. CO-RE finds these fields in the running kernel. */
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "bpf/abi/rule_cache.h"
#include "bpf/abi/sampler.h"

#define RELOCATED __attribute__((preserve_access_index))

#define PF_EXITING 0x00000004
#define PF_FORKNOEXEC 0x00000040
#define PF_KTHREAD 0x00200000
#define MAX_PID_NS_LEVEL 32

struct ns_common {
	unsigned int inum;
} RELOCATED;

struct pid_namespace {
	struct ns_common ns;
} RELOCATED;

/* Not relocated, since CO-RE cannot index an array by a variable. Its layout is stable. */
struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
} RELOCATED;

struct super_block {
	__u32 s_dev;
} RELOCATED;

struct inode {
	unsigned short i_mode;
	unsigned long i_ino;
	struct super_block *i_sb;
} RELOCATED;

struct file {
	struct inode *f_inode;
} RELOCATED;

struct mm_struct {
	struct file *exe_file;
	unsigned long start_code;
	unsigned long end_code;
	unsigned long start_stack;
} RELOCATED;

struct kernfs_node {
	__u64 id;
} RELOCATED;

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
} RELOCATED;

struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
} RELOCATED;

struct css_set {
	struct cgroup *dfl_cgrp;
} RELOCATED;

struct cred {
	struct {
		__u32 val;
	} uid;
} RELOCATED;

struct thread_struct {
	THREAD_STRUCT_FIELDS
} RELOCATED;

struct thread_info {
	__u32 cpu;
	THREAD_INFO_FIELDS
} RELOCATED;

struct sched_entity {
	__u64 sum_exec_runtime;
	struct cfs_rq *cfs_rq;
} RELOCATED;

struct task_struct {
	struct thread_info thread_info;
	unsigned int __state;
	unsigned int flags;
	unsigned int in_execve : 1;
	unsigned int in_iowait : 1;
	unsigned int frozen : 1;
	int on_cpu;
	struct sched_entity se;
	unsigned long nvcsw;
	unsigned long nivcsw;
	struct files_struct *files;
	struct css_set *cgroups;
	const struct cred *cred;
	int pid;
	int tgid;
	struct mm_struct *mm;
	struct task_struct *group_leader;
	struct task_struct *real_parent;
	struct pid *thread_pid;
	__u64 start_time;
	__u64 self_exec_id;
	struct thread_struct thread;
} RELOCATED;

const volatile struct sampler_config config = {};

struct task_ids {
	__u32 pid;
	__u32 tid;
};

/* The task's id in the profiler's namespace, or 0 if it has none there. */
static __noinline __u32 translate_id(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	const struct upid *numbers = (void *)pid + bpf_core_field_offset(struct pid, numbers);
	__u32 deepest = BPF_CORE_READ(pid, level);

	for (__u32 level = 1; level <= MAX_PID_NS_LEVEL && level <= deepest; level++) {
		struct upid number;

		if (bpf_probe_read_kernel(&number, sizeof(number), &numbers[level]))
			break;
		struct pid_namespace *namespace = number.ns;

		if (BPF_CORE_READ(namespace, ns.inum) == config.pid_namespace)
			return number.nr;
	}
	return 0;
}

static __always_inline struct task_ids task_ids(struct task_struct *task)
{
	if (!config.pid_namespace)
		return (struct task_ids){ task->tgid, task->pid };
	return (struct task_ids){ translate_id(task->group_leader), translate_id(task) };
}

/* The same for a pointer whose type the verifier does not know. */
static __always_inline struct task_ids read_task_ids(struct task_struct *task)
{
	if (!config.pid_namespace)
		return (struct task_ids){ BPF_CORE_READ(task, tgid), BPF_CORE_READ(task, pid) };
	return (struct task_ids){ translate_id(BPF_CORE_READ(task, group_leader)),
				  translate_id(task) };
}

/*
 * The process's key in the rule cache, never 0. It changes on exec and when a pid is reused, so old
 * rules stop applying before user space has heard of either.
 */
static __always_inline __u64 task_address_space(struct task_struct *task)
{
	__u64 identity = task->self_exec_id << 32 | (__u32)task->tgid;

	return cache_key(cache_key(config.seed, task->group_leader->start_time), identity) | 1;
}

/* As bpf_get_current_cgroup_id(), without the cost of a call. */
static __always_inline __u64 task_cgroup_id(struct task_struct *task)
{
	return task->cgroups->dfl_cgrp->kn->id;
}

/* Each user has keys of their own, so that none can choose how another's processes are read. */
static __always_inline __u32 task_executable_key(struct task_struct *task)
{
	const struct inode *inode = task->mm->exe_file->f_inode;
	__u64 place = (__u64)task->cred->uid.val << 32 | inode->i_sb->s_dev;

	return cache_key(cache_key(config.seed, place), inode->i_ino) >> 32 | WALKER_EXECUTABLE_KEY;
}

/* The pid of the process that this one is a fork of, or 0 once it has run another program. */
static __always_inline __u32 task_forked_from(struct task_struct *task)
{
	struct task_struct *parent = task->real_parent;

	if (!(task->group_leader->flags & PF_FORKNOEXEC))
		return 0;
	return config.pid_namespace ? translate_id(parent->group_leader) : parent->tgid;
}

/* Inside exec, the registers are the old program's until the loader has set `end_code`. */
static __always_inline bool task_has_user_stack(struct task_struct *task)
{
	return !(task->flags & PF_KTHREAD) && task->mm && task->mm->end_code;
}

/* An address that the stack at `sp` cannot reach past. libc puts TLS above a thread's stack. */
static __always_inline __u64 task_stack_top(struct task_struct *task, __u64 sp)
{
	__u64 main_top = task->mm->start_stack;
	__u64 thread_top = THREAD_POINTER(task->thread);

	if (thread_top >= sp && (thread_top < main_top || main_top < sp))
		return thread_top;
	return main_top >= sp ? main_top : ~0ULL;
}

/* A null pointer is common, and not worth a page fault. */
static __always_inline bool may_be_mapped(__u64 address)
{
	return address - UNWIND_LOWEST_ADDRESS < 1ULL << 56;
}

/* 0 if it is unreadable. */
static __always_inline __u64 read_user_word(__u64 address)
{
	__u64 word = 0;

	if (may_be_mapped(address))
		bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}
