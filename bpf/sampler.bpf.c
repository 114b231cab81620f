// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The programs that run in the kernel. They select tasks, and write samples to the rings. */
#include "bpf/trace.bpf.h"
#include "bpf/waits.bpf.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* The kernel's struct bpf_perf_event_data. Its UAPI header would be wrong in a cross build. */
struct overflow_context {
	__u64 registers[PT_REGS_WORDS];
	__u64 period;
	__u64 data_address;
};

struct counts {
	__u64 values[SAMPLER_READ_COUNTERS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
} read_counters SEC(".maps");

/* What each thread counted between its last sample and leaving a CPU. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);

	__type(key, __u32);
	__type(value, struct counts);
} unsampled SEC(".maps");

/* What the counter in `slot` counted on this CPU since it was last asked. */
static __always_inline __u64 take_count(struct sampler_cpu *cpu, __u32 cpu_number, __u64 slot,
					bool is_wanted)
{
	struct bpf_perf_event_value now;

	OPAQUE(slot);
	slot %= SAMPLER_READ_COUNTERS;
	if (bpf_perf_event_read_value(&read_counters, cpu_number * SAMPLER_READ_COUNTERS + slot,
				      &now, sizeof(now)))
		return 0;
	__u64 count = now.counter - cpu->last_counts[slot];

	/* An NMI ran this function after our read, and has already taken these counts. */
	if ((__s64)count < 0)
		return 0;
	cpu->last_counts[slot] = now.counter;
	if (is_wanted)
		__sync_fetch_and_add(&cpu->counted[slot], count);
	return count;
}

static __always_inline void append_group(struct workspace *work, struct sampler_cpu *cpu,
					 const volatile struct sampler_counter *counter)
{
	struct counts *earlier = bpf_map_lookup_elem(&unsampled, &work->header.tid);

	for (__u32 i = 0; i < config.read_count && i < counter->read_count; i++) {
		__u64 slot = counter->first_read + i;
		__u64 count = take_count(cpu, work->header.cpu, slot, true);

		if (earlier) {
			OPAQUE(slot);
			count += earlier->values[slot % SAMPLER_READ_COUNTERS];
			earlier->values[slot % SAMPLER_READ_COUNTERS] = 0;
		}
		record_append(work, count);
	}
}

/* Returning 0 keeps the kernel from writing a sample of its own. */
SEC("perf_event")
int on_overflow(struct overflow_context *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_ids ids = task_ids(task);

	if (!is_selected(task, ids) || is_skipped(task, ids))
		return 0;
	__u32 cpu_number = bpf_get_smp_processor_id();
	__u64 counter = bpf_get_attach_cookie(context) % SAMPLER_COUNTERS;
	struct sampler_cpu *cpu = bpf_map_lookup_elem(&cpus, &cpu_number);
	struct workspace *work = begin_record(cpu_number, OVERFLOW_WORKSPACE, ids, counter);

	if (!cpu || !work)
		return 0;
	work->header.period = context->period;
	work->header.address = context->registers[REGISTER_PC];
	work->header.data_address = context->data_address;
	if (config.read_count)
		append_group(work, cpu, &config.counters[counter]);
	if (config.counters[counter].wants_kernel_stack && (__s64)work->header.address < 0)
		append_kernel_stack(context, work);
	if ((__s64)work->header.address < 0 && task_has_user_stack(task) &&
	    is_in_kernel_entry(context->registers[REGISTER_SP], bpf_task_pt_regs(task)))
		work->header.end = END_IN_ENTRY;
	finish_sample(context, work, cpu, task, false);
	return 0;
}

/* For typed arguments, libbpf would read all of the kernel's types a second time. */
SEC("raw_tp/sched_process_fork")
int on_fork(const __u64 *arguments)
{
	struct task_ids parent = task_ids(bpf_get_current_task_btf());
	struct task_ids child = read_task_ids((struct task_struct *)arguments[1]);

	/* Clearing matters as much as setting, since ids are reused. */
	if (config.filter == FILTER_THREADS)
		set_mark(&marked, child.tid, false);
	else if (child.pid && child.pid == child.tid)
		set_mark(&marked, child.pid, is_marked(&marked, parent.pid));
	return 0;
}

/* A CPU's counters count every task. Credit the one that is leaving with what it counted. */
static __always_inline void credit_counts(struct sampler_cpu *cpu, __u32 cpu_number, __u32 tid,
					  bool is_exiting)
{
	struct counts *counts = NULL;

	/* A later thread with the same id must not get these counts. */
	if (tid && is_exiting) {
		bpf_map_delete_elem(&unsampled, &tid);
	} else if (tid) {
		counts = bpf_map_lookup_elem(&unsampled, &tid);
		if (!counts &&
		    bpf_map_update_elem(&unsampled, &tid, &(struct counts){}, BPF_ANY) == 0)
			counts = bpf_map_lookup_elem(&unsampled, &tid);
	}
	for (__u32 slot = 0; slot < config.read_count && slot < SAMPLER_READ_COUNTERS; slot++) {
		__u64 count = take_count(cpu, cpu_number, slot, tid);

		if (counts)
			counts->values[slot] += count;
	}
}

SEC("tp_btf/sched_switch")
int on_switch(__u64 *arguments)
{
	bool is_preempted = arguments[0];
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_ids ids = task_ids(task);
	__u32 cpu_number = bpf_get_smp_processor_id();
	struct sampler_cpu *cpu = bpf_map_lookup_elem(&cpus, &cpu_number);

	if (!cpu)
		return 0;
	bool is_wanted = is_wanted_now(cpu, task, ids);

	if (config.read_count)
		credit_counts(cpu, cpu_number, is_wanted ? ids.tid : 0, task->flags & PF_EXITING);
	if (!config.has_waits)
		return 0;
	sample_switch_out(arguments, cpu, task, ids, is_wanted, is_preempted);
	note_switch_in(arguments, (struct task_struct *)arguments[2]);
	/* With PREEMPT_RT, a task can be preempted while it handles a soft interrupt. */
	cpu->interrupt_cause = cpu->softirq_cause = WOKEN_BY_THREAD;
	return 0;
}

/* Returning 0 would hide the event from every other tool. */
SEC("tracepoint")
int on_tracepoint(void *context)
{
	take_trace_sample(context, false);
	return 1;
}

/* The kernel has one type of program for kprobes and uprobes. */
SEC("kprobe")
int on_traced_function(__u64 *registers)
{
	take_trace_sample(registers, true);
	return 0;
}

SEC("uprobe")
int on_probe(__u64 *registers)
{
	run_probe(registers, bpf_get_attach_cookie(registers));
	return 0;
}
