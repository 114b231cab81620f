/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Reports a wait as a stack when the thread leaves its CPU, a note when it is woken, and a note
 * when it runs. `followed` marks the threads whose last wait was reported, or would have been.
 */
#pragma once

#include "bpf/record.bpf.h"
#include "bpf/scheduler.bpf.h"

#define TIMER_SOFTIRQ 1
#define NET_TX_SOFTIRQ 2
#define NET_RX_SOFTIRQ 3
#define BLOCK_SOFTIRQ 4
#define DEEPEST_CGROUP 32

struct switch_note {
	struct record_header header;
	struct record_switch details;
};

/* Inlined, its note would lie under the unwinder's frames, and with them exceed the BPF stack. */
static __noinline void note_switch_in(void *context, struct task_struct *task)
{
	struct task_ids ids = task_ids(task);
	struct switch_note note;

	if (!is_marked(&followed, ids.tid))
		return;
	note.header = note_header(ids, RECORD_SWITCH);
	describe_switch(task, SWITCH_IN, &note.details);
	output_note(context, &note, sizeof(note));
}

static __always_inline struct workspace *begin_wait(struct task_struct *task, struct task_ids ids,
						    struct record_switch **details)
{
	struct workspace *work = begin_record(bpf_get_smp_processor_id(), SCHEDULER_WORKSPACE, ids,
					      config.wait_counter);

	if (!work)
		return NULL;
	work->header.flags = RECORD_SWITCH;
	*details = (void *)&work->record[sizeof(work->header)];
	work->size += sizeof(**details);
	describe_switch(task, SWITCH_OUT, *details);
	return work;
}

static __always_inline void sample_switch_out(void *context, struct sampler_cpu *cpu,
					      struct task_struct *task, struct task_ids ids,
					      bool is_wanted, bool is_preempted)
{
	bool is_runnable = is_preempted || !task->__state;
	struct system_call call = { .number = -1 };
	struct record_switch *details;

	/* A kernel thread that waits for work is not holding anyone up. */
	is_wanted = is_wanted && !(task->flags & (PF_EXITING | PF_KTHREAD));
	if (is_wanted && !is_runnable)
		call = task_system_call(task);
	is_wanted = is_wanted && (config.has_off_cpu || awaited_futex(&call));
	/* It comes first, since another CPU may already be about to wake the thread. */
	set_mark(&followed, ids.tid, is_wanted);

	struct workspace *work = is_wanted ? begin_wait(task, ids, &details) : NULL;

	if (!work)
		return;
	work->header.data_address = awaited_futex(&call);
	details->flags |= is_runnable ? SWITCH_RUNNABLE : blocking_flags(task);
	details->call = describe_call(task, &call, true);
	if (config.has_off_cpu)
		append_kernel_stack(context, work);
	finish_sample(context, work, cpu, task, false);
}

/* A new thread waits for a CPU before it has ever left one. It has only a kernel frame so far. */
SEC("tp_btf/sched_wakeup_new")
int on_new_task(__u64 *arguments)
{
	struct task_struct *task = (struct task_struct *)arguments[0];
	struct task_ids ids = task_ids(task);
	struct sampler_cpu *cpu = this_cpu();
	struct record_switch *details;

	if (!cpu || task->flags & PF_KTHREAD || !is_wanted_now(cpu, task, ids))
		return 0;
	struct workspace *work = begin_wait(task, ids, &details);

	if (!work)
		return 0;
	long size = bpf_get_task_stack(task, record_end(work), sizeof(__u64), 0);

	if (size <= 0)
		return 0;
	set_mark(&followed, ids.tid, true);
	details->flags |= SWITCH_RUNNABLE;
	work->header.kernel_depth = 1;
	work->size += sizeof(__u64);
	if (!output(arguments, work))
		__sync_fetch_and_add(&cpu->lost, 1);
	return 0;
}

/* It runs in the waker's context, which sched_wakeup may not. */
SEC("tp_btf/sched_waking")
int on_waking(__u64 *arguments)
{
	struct task_struct *task = (struct task_struct *)arguments[0];
	struct task_struct *waker = bpf_get_current_task_btf();
	struct task_ids ids = task_ids(task);
	struct switch_note note;

	if (!is_marked(&followed, ids.tid))
		return 0;
	const struct sampler_cpu *cpu = this_cpu();

	if (!cpu)
		return 0;
	struct system_call call = task_system_call(waker);
	__u8 cause = cpu->interrupt_cause ?: cpu->softirq_cause;

	/* Packets to this machine itself are delivered inside their sender's system call. */
	if (cause == WOKEN_BY_NETWORK && cpu->has_own_packets && call.number >= 0)
		cause = WOKEN_BY_THREAD;
	if (cause == WOKEN_BY_THREAD && !waker->pid)
		cause = WOKEN_BY_INTERRUPT;
	note.header = note_header(ids, RECORD_SWITCH);
	describe_switch(task, SWITCH_WAKE_UP, &note.details);
	note.details.cause = cause;
	if (cause == WOKEN_BY_THREAD) {
		note.details.call = describe_call(waker, &call, true);
		note.details.waker_tid = task_ids(waker).tid;
		bpf_get_current_comm(note.details.waker_name, THREAD_NAME_SIZE);
	}
	output_note(arguments, &note, sizeof(note));
	return 0;
}

/* An interrupt wakes threads in the name of whichever task it struck. These tell the true cause. */

#define ON_CONTEXT_CHANGE(tracepoint, field, value)                                                \
	SEC("tp_btf/" #tracepoint)                                                                 \
	int on_##tracepoint(const __u64 *arguments)                                                \
	{                                                                                          \
		struct sampler_cpu *cpu = this_cpu();                                              \
                                                                                                   \
		(void)arguments;                                                                   \
		if (cpu)                                                                           \
			cpu->field = (value);                                                      \
		return 0;                                                                          \
	}

static __always_inline enum wake_cause cause_of_softirq(__u32 number)
{
	if (number == NET_TX_SOFTIRQ || number == NET_RX_SOFTIRQ)
		return WOKEN_BY_NETWORK;
	if (number == BLOCK_SOFTIRQ)
		return WOKEN_BY_DISK;
	return number == TIMER_SOFTIRQ ? WOKEN_BY_TIMER : WOKEN_BY_INTERRUPT;
}

ON_CONTEXT_CHANGE(hrtimer_expire_entry, interrupt_cause, WOKEN_BY_TIMER)
ON_CONTEXT_CHANGE(hrtimer_expire_exit, interrupt_cause, WOKEN_BY_THREAD)
ON_CONTEXT_CHANGE(irq_handler_entry, interrupt_cause, WOKEN_BY_INTERRUPT)
ON_CONTEXT_CHANGE(irq_handler_exit, interrupt_cause, WOKEN_BY_THREAD)
ON_CONTEXT_CHANGE(softirq_entry, softirq_cause, cause_of_softirq(arguments[0]))
ON_CONTEXT_CHANGE(softirq_exit, softirq_cause, WOKEN_BY_THREAD)
ON_CONTEXT_CHANGE(softirq_raise, has_own_packets,
		  (__u32)arguments[0] == NET_RX_SOFTIRQ && !cpu->softirq_cause
			  ? !cpu->interrupt_cause
			  : cpu->has_own_packets)

struct bpf_iter_meta {
	struct seq_file *seq;
} RELOCATED;

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
} RELOCATED;

/* Too large for the BPF stack. One thread reads the iterator. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct record_waiting);
} listed SEC(".maps");

/* The kernel's helper for this serves only the current task. */
static __noinline bool is_in_selected_cgroup(struct task_struct *task)
{
	struct cgroup *group = BPF_CORE_READ(task, cgroups, dfl_cgrp);

	for (int level = 0; level < DEEPEST_CGROUP && group; level++) {
		if (BPF_CORE_READ(group, kn, id) == config.cgroup_id)
			return true;
		group = BPF_CORE_READ(group, self.parent, cgroup);
	}
	return false;
}

static __always_inline void copy_registers(struct task_struct *task, struct record_waiting *out)
{
	const __u64 *registers = out->registers;

	if (bpf_probe_read_kernel(out->registers, sizeof(out->registers),
				  (void *)bpf_task_pt_regs(task)))
		return;
	out->thread_pointer = THREAD_POINTER(task->thread);
	out->stack_top = task_stack_top(task, registers[REGISTER_SP]);
	/* io_uring's workers have an address space but never enter it. */
	if (registers[REGISTER_PC] && registers[REGISTER_SP])
		out->header.end = REGISTERS_ARE_32_BIT(registers) ? END_ABI : END_COPY;
}

/* Lists the selected threads that have been off the CPU since before the other programs began. */
SEC("iter/task")
int list_waiting(struct bpf_iter__task *context)
{
	struct record_waiting *out = bpf_map_lookup_elem(&listed, &(__u32){ 0 });
	struct task_struct *task = context->task;

	if (!out || !task || task->flags & (PF_EXITING | PF_KTHREAD))
		return 0;
	struct task_ids ids = task_ids(task);

	if (!is_selected(task, ids) || (config.has_cgroup && !is_in_selected_cgroup(task)) ||
	    task_is_on_cpu(task))
		return 0;
	out->header = (struct record_header){
		.cgroup_id = task->cgroups->dfl_cgrp->kn->id,
		.pid = ids.pid,
		.tid = ids.tid,
		.cpu = task_cpu(task),
		.counter = config.wait_counter,
	};
	const struct sampler_cpu *cpu = bpf_map_lookup_elem(&cpus, &(__u32){ out->header.cpu });

	if (!cpu || !cpu->is_sampled || is_marked(&followed, ids.tid))
		return 0;
	set_mark(&followed, ids.tid, true);
	describe_switch(task, SWITCH_OUT, &out->details);
	/* If it has started to run since, the note of that may have missed the mark. */
	if (task_is_on_cpu(task))
		return 0;
	bool is_runnable = !task->__state;
	struct system_call call = task_system_call(task);
	long size = bpf_get_task_stack(task, out->kernel_frames, sizeof(out->kernel_frames), 0);

	out->header.kernel_depth = size > 0 ? size / sizeof(__u64) : 0;
	out->header.data_address = is_runnable ? 0 : awaited_futex(&call);
	out->details.flags |= is_runnable ? SWITCH_RUNNABLE : blocking_flags(task);
	out->details.call = describe_call(task, &call, false);
	out->only_polled = only_polled_entry(&call);
	if (task_has_user_stack(task))
		copy_registers(task, out);
	bpf_seq_write(context->meta->seq, out, sizeof(*out));
	return 0;
}
