/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What all the programs share: which tasks are selected, and how a record reaches its ring. */
#pragma once

#include "bpf/managed.bpf.h"

/* User space sets the size of each map that declares none. */

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
} rings SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, __u32);
	__type(value, struct sampler_cpu);
} cpus SEC(".maps");

/* Each CPU has one for each program that can be under way on it at the same time. */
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
} marked SEC(".maps"), followed SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct sampler_skipped);
} skipped SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} cgroup SEC(".maps");

static __always_inline struct sampler_cpu *this_cpu(void)
{
	return bpf_map_lookup_elem(&cpus, &(__u32){ bpf_get_smp_processor_id() });
}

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

static __always_inline bool is_skipped(struct task_struct *task, struct task_ids ids)
{
	if (!config.has_skipped)
		return false;
	const struct sampler_skipped *table = bpf_map_lookup_elem(&skipped, &(__u32){ 0 });
	__u64 slot = ids.pid;

	OPAQUE(slot);
	return table && table->keys[slot % SAMPLER_SKIPPED_SLOTS] ==
				sampler_skipped_key(task_address_space(task), task_cgroup_id(task));
}

/* For programs that run whatever the state of the perf events, which filter by themselves. */
static __always_inline bool is_wanted_now(const struct sampler_cpu *cpu, struct task_struct *task,
					  struct task_ids ids)
{
	return cpu->is_sampled && is_selected(task, ids) && !is_skipped(task, ids) &&
	       (!config.has_cgroup || bpf_current_task_under_cgroup(&cgroup, 0) == 1);
}

static __always_inline struct workspace *begin_record(__u32 cpu_number, __u32 slot,
						      struct task_ids ids, __u32 counter)
{
	__u32 index = cpu_number * config.workspace_count + slot;
	struct workspace *work = bpf_map_lookup_elem(&workspaces, &index);

	if (!work)
		return NULL;
	work->header = (struct record_header){
		.time = bpf_ktime_get_ns(),
		.cgroup_id = task_cgroup_id(bpf_get_current_task_btf()),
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
					  struct sampler_cpu *cpu, struct task_struct *task,
					  bool has_returned)
{
	struct record_copy *copy = NULL;

	__sync_fetch_and_add(&cpu->selected, 1);
	/* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): a dead case in the macro */
	if ((task->flags & PF_EXITING) || BPF_CORE_READ_BITFIELD(task, in_execve))
		work->header.flags |= RECORD_IN_EXEC_OR_EXIT;
	walk_user_stack(work, task, has_returned);
	if (work->header.address_space)
		run_walkers(work, task);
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

/* A note is a record with no stack, which is no sample. */
static __always_inline struct record_header note_header(struct task_ids ids, __u8 flags)
{
	return (struct record_header){
		.time = bpf_ktime_get_ns(),
		.pid = ids.pid,
		.tid = ids.tid,
		.cpu = bpf_get_smp_processor_id(),
		.counter = config.wait_counter,
		.flags = flags,
	};
}

static __always_inline void output_note(void *context, void *note, __u32 size)
{
	if (bpf_perf_event_output(context, &rings, BPF_F_CURRENT_CPU, note, size) == 0)
		return;
	struct sampler_cpu *cpu = this_cpu();

	if (cpu)
		__sync_fetch_and_add(&cpu->lost, 1);
}

static __always_inline void output_free(void *context, struct task_ids ids, __u64 address)
{
	struct record_header note = note_header(ids, RECORD_FREE);

	note.data_address = address;
	output_note(context, &note, sizeof(note));
}
