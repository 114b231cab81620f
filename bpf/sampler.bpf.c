// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The programs that run in the kernel. They select tasks, and write samples to the rings. */
#include "bpf/managed.bpf.h"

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

/* User space sets the size of each map that declares none. */

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
} rings SEC(".maps"), read_counters SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, __u32);
	__type(value, struct sampler_cpu);
} cpus SEC(".maps");

/* An overflow can interrupt the scheduler hook, so with --off-cpu each CPU has two. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct workspace);
} workspaces SEC(".maps");

/* A bit for each id. Unlike a hash map it cannot fill up, and needs no hook at exit. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct sampler_marks);
} marked SEC(".maps"), blocked SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} cgroup SEC(".maps");

/* What each thread counted between its last sample and leaving a CPU. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__type(key, __u32);
	__type(value, struct counts);
} unsampled SEC(".maps");

static __always_inline __u64 *mark_word(void *map, __u64 id)
{
	struct sampler_marks *marks = bpf_map_lookup_elem(map, &(__u32){ 0 });

	OPAQUE(id);
	return marks ? &marks->words[id % SAMPLER_PID_LIMIT / 64] : NULL;
}

static __always_inline bool is_marked(void *map, __u32 id)
{
	const __u64 *word = mark_word(map, id);

	return word && (*word >> id % 64 & 1);
}

/*
 * Some BPF JITs lack atomic OR and AND. Only this CPU changes this bit, so adding or subtracting it
 * is equivalent.
 */
static __always_inline void set_mark(void *map, __u32 id, bool wanted)
{
	__u64 *word = mark_word(map, id);
	__u64 bit = 1ULL << id % 64;

	if (word && !!(*word & bit) != wanted)
		__sync_fetch_and_add(word, wanted ? bit : -bit);
}

static __always_inline bool is_selected(struct task_struct *task, struct task_ids ids)
{
	/* The idle task, or one outside the profiler's pid namespace. */
	if (!ids.pid || !ids.tid)
		return false;
	if (config.filter == FILTER_NONE)
		return true;
	/* Skip the command until it execs. Test only its leader: new threads keep this flag. */
	if (ids.tid == config.launched_pid && (task->flags & PF_FORKNOEXEC))
		return false;
	return is_marked(&marked, config.filter == FILTER_THREADS ? ids.tid : ids.pid);
}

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

static __always_inline struct workspace *begin_record(__u32 cpu_number, bool is_scheduler,
						      struct task_ids ids, __u32 counter)
{
	__u32 index = config.has_off_cpu ? cpu_number * 2 + is_scheduler : cpu_number;
	struct workspace *work = bpf_map_lookup_elem(&workspaces, &index);

	if (!work)
		return NULL;
	work->header = (struct record_header){
		.time = bpf_ktime_get_ns(),
		.cgroup_id = bpf_get_current_cgroup_id(),
		.pid = ids.pid,
		.tid = ids.tid,
		.cpu = cpu_number,
		.counter = counter,
	};
	work->size = sizeof(work->header);
	return work;
}

static __always_inline void append_kernel_stack(void *context, struct workspace *work)
{
	long size = bpf_get_stack(context, record_end(work), SAMPLER_KERNEL_FRAMES * 8, 0);

	if (size > 0) {
		work->header.kernel_depth = size / 8;
		work->size += size;
	}
}

static __always_inline bool output(void *context, struct workspace *work)
{
	__u64 size = work->size;

	OPAQUE(size);
	return bpf_perf_event_output(context, &rings, BPF_F_CURRENT_CPU, work->record,
				     size % RECORD_SPACE) == 0;
}

static __always_inline bool finish_sample(void *context, struct workspace *work,
					  struct sampler_cpu *cpu, struct task_struct *task)
{
	struct record_copy *copy = NULL;

	__sync_fetch_and_add(&cpu->selected, 1);
	/* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): a dead case in the macro */
	if ((task->flags & PF_EXITING) || BPF_CORE_READ_BITFIELD(task, in_execve))
		work->header.flags |= RECORD_IN_EXEC_OR_EXIT;
	walk_user_stack(work, task);
	if (work->header.address_space)
		append_managed_frames(work, task);
	if (work->header.end == END_COPY)
		copy = append_copy(work, task, cpu->copy_limit);
	if (output(context, work))
		return true;
	/* The ring is nearly full. Try again without the copy, for a truncated stack. */
	if (copy && copy->size) {
		work->size -= copy->size;
		work->header.flags |= RECORD_SHORTENED;
		copy->size = copy->other_size = 0;
		if (output(context, work))
			return true;
	}
	__sync_fetch_and_add(&cpu->lost, 1);
	return false;
}

/* Returning 0 keeps the kernel from writing a sample of its own. */
SEC("perf_event")
int on_overflow(struct overflow_context *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_ids ids = task_ids(task);

	if (!is_selected(task, ids))
		return 0;
	__u32 cpu_number = bpf_get_smp_processor_id();
	__u64 counter = bpf_get_attach_cookie(context) % SAMPLER_COUNTERS;
	struct sampler_cpu *cpu = bpf_map_lookup_elem(&cpus, &cpu_number);
	struct workspace *work = begin_record(cpu_number, false, ids, counter);

	if (!cpu || !work)
		return 0;
	work->header.period = context->period;
	work->header.address = context->registers[REGISTER_PC];
	work->header.data_address = context->data_address;
	if (config.read_count)
		append_group(work, cpu, &config.counters[counter]);
	if (config.counters[counter].wants_kernel_stack && (__s64)work->header.address < 0)
		append_kernel_stack(context, work);
	finish_sample(context, work, cpu, task);
	return 0;
}

SEC("tp_btf/sched_process_fork")
int on_fork(const __u64 *arguments)
{
	struct task_ids parent = task_ids((struct task_struct *)arguments[0]);
	struct task_ids child = task_ids((struct task_struct *)arguments[1]);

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

static __always_inline void report_wake_up(void *context, __u32 cpu_number, struct task_ids ids)
{
	if (!is_marked(&blocked, ids.tid))
		return;
	set_mark(&blocked, ids.tid, false);

	struct record_header header = {
		.time = bpf_ktime_get_ns(),
		.pid = ids.pid,
		.tid = ids.tid,
		.cpu = cpu_number,
		.counter = config.off_cpu_counter,
		.flags = RECORD_WAKE_UP,
	};
	struct sampler_cpu *cpu = bpf_map_lookup_elem(&cpus, &cpu_number);

	if (bpf_perf_event_output(context, &rings, BPF_F_CURRENT_CPU, &header, sizeof(header)) &&
	    cpu)
		__sync_fetch_and_add(&cpu->lost, 1);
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
	bool is_wanted = cpu->is_sampled && is_selected(task, ids) &&
			 (!config.has_cgroup || bpf_current_task_under_cgroup(&cgroup, 0) == 1);

	if (config.read_count)
		credit_counts(cpu, cpu_number, is_wanted ? ids.tid : 0, task->flags & PF_EXITING);
	if (!config.has_off_cpu)
		return 0;
	report_wake_up(arguments, cpu_number, task_ids((struct task_struct *)arguments[2]));

	/* A kernel thread that waits for work is not holding anyone up. */
	if (!is_wanted || is_preempted || !task->__state ||
	    (task->flags & (PF_EXITING | PF_KTHREAD)))
		return 0;
	struct workspace *work = begin_record(cpu_number, true, ids, config.off_cpu_counter);

	if (!work)
		return 0;
	append_kernel_stack(arguments, work);
	if (finish_sample(arguments, work, cpu, task))
		set_mark(&blocked, ids.tid, true);
	return 0;
}
