/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Runs the walkers of the current process, and appends what they emit to the record. */
#pragma once

#include "bpf/stack.bpf.h"

/* Leaves room for the header of a stack copy. */
#define MANAGED_SPACE (SAMPLER_RECORD_LIMIT - sizeof(struct record_copy))
/* Enough for the blocks of one frame, as a rule. */
#define KEPT_FRAME_SPACE (2 * WALKER_KEPT_BLOCK)

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct walker_table);
} walkers SEC(".maps");

static __always_inline struct workspace *workspace_of(struct walker_machine *machine)
{
	return (void *)machine - __builtin_offsetof(struct workspace, machine);
}

/* A frame's fields lie together, and a call to the kernel costs more than copying them all. */
static __always_inline bool walker_read(struct walker_machine *machine, __u64 address, __u32 size,
					__u64 *value)
{
	struct workspace *work = workspace_of(machine);
	__u64 start = address - address % LINE_SIZE;
	__u64 index = address / LINE_SIZE % LINE_COUNT;

	if (size > sizeof(*value) || address % LINE_SIZE + size > LINE_SIZE)
		return bpf_probe_read_user(value, size, (void *)address) == 0;
	/* The added bit keeps an empty line from matching page 0. */
	if (work->line_starts[index] != start + 1) {
		work->line_starts[index] = 0;
		if (bpf_probe_read_user(&work->lines[index * LINE_SIZE], LINE_SIZE, (void *)start))
			return false;
		work->line_starts[index] = start + 1;
	}
	OPAQUE(address);
	*value = *word_at(&work->lines[address % (LINE_COUNT * LINE_SIZE)]) &
		 ~0ULL >> (64 - 8 * size);
	return true;
}

static __always_inline bool walker_native_frame(struct walker_machine *machine, __u64 index)
{
	struct workspace *work = workspace_of(machine);
	__u64 offset = work->user_start + index * sizeof(__u64);

	if (index >= work->managed.native_count)
		return false;
	OPAQUE(index);
	OPAQUE(offset);
	const struct record_position *position = &work->positions[index % WALKER_NATIVE_FRAMES];

	machine->registers[WALKER_PC] = *word_at(&work->record[offset % RECORD_SPACE]);
	machine->registers[WALKER_SP] = work->managed.first_sp + position->sp;
	machine->registers[WALKER_FP] = work->managed.first_sp + position->fp;
	return true;
}

static __always_inline __u64 walker_thread_register(struct walker_machine *machine, __u64 index)
{
	OPAQUE(index);
	return index < PT_REGS_WORDS ? workspace_of(machine)->registers[index] : 0;
}

static __always_inline struct managed_frame *walker_add_frame(struct walker_machine *machine)
{
	struct workspace *work = workspace_of(machine);
	struct managed_frame *frame = record_end(work);

	if (work->managed.frame_count >= WALKER_FRAMES ||
	    work->size + sizeof(*frame) > MANAGED_SPACE)
		return NULL;
	work->managed.frame_count++;
	work->size += sizeof(*frame);
	return frame;
}

static __always_inline bool walker_has_seen(struct walker_machine *machine)
{
	struct walker_table *table = bpf_map_lookup_elem(&walkers, &(__u32){ 0 });
	struct workspace *work = workspace_of(machine);
	__u64 hash = work->header.address_space;

	hash = walker_mix(hash, machine->registers[WALKER_METHOD]);
	hash = walker_mix(hash, machine->registers[WALKER_CHECK]);
	hash = walker_mix(hash, machine->registers[WALKER_POSITION]);
	if (!table || table->seen[hash % WALKER_SEEN_FRAMES] == hash >> 32 ||
	    work->managed.kept_size >= WALKER_KEPT_SPACE - KEPT_FRAME_SPACE)
		return true;
	table->seen[hash % WALKER_SEEN_FRAMES] = hash >> 32;
	return false;
}

static __always_inline void walker_keep(struct walker_machine *machine, __u64 address, __u64 size)
{
	struct workspace *work = workspace_of(machine);
	__u64 used = work->managed.kept_size;
	__u64 rest_of_page = UNWIND_PAGE_SIZE - address % UNWIND_PAGE_SIZE;

	OPAQUE(used);
	struct kept_block *block = (void *)&work->kept[used % WALKER_KEPT_SPACE];

	if (size > WALKER_KEPT_BLOCK)
		size = WALKER_KEPT_BLOCK;
	OPAQUE(size);
	OPAQUE(rest_of_page);
	if (!size || size > WALKER_KEPT_BLOCK)
		return;
	if (bpf_probe_read_user(block + 1, size, (void *)address)) {
		if (rest_of_page > WALKER_KEPT_BLOCK ||
		    bpf_probe_read_user(block + 1, rest_of_page, (void *)address))
			return;
		size = rest_of_page;
	}
	*block = (struct kept_block){ address, size };
	used += sizeof(*block) + ((size + 7) & ~7ULL);
	if (used < WALKER_KEPT_SPACE)
		work->managed.kept_size = used;
}

static __always_inline void append_kept_blocks(struct workspace *work)
{
	__u64 size = work->managed.kept_size;

	if (work->size + size > MANAGED_SPACE)
		size = 0;
	OPAQUE(size);
	bpf_probe_read_kernel(record_end(work), size % WALKER_KEPT_SPACE, work->kept);
	work->managed.kept_size = size;
	work->size += size;
}

struct walker_run {
	struct workspace *work;
	const struct walker_operation *program;
};

static long run_walker_steps(__u32 index, struct walker_run *run)
{
	struct workspace *work = run->work;

	(void)index;
	do {
		if (work->steps_left-- == 0 || !walker_step(&work->machine, run->program))
			return 1;
	} while (may_repeat());
	return 0;
}

#define WALKER_SLOTS (WALKER_BUCKETS * WALKER_WAYS)

__noinline __u32 search_walkers(__u32 key)
{
	const struct walker_table *table = bpf_map_lookup_elem(&walkers, &(__u32){ 0 });
	__u64 bucket = key % WALKER_BUCKETS;

	for (__u64 way = 0; table && way < WALKER_WAYS; way++) {
		if (table->keys[bucket][way] == key)
			return bucket * WALKER_WAYS + way;
	}
	return WALKER_SLOTS;
}

/* The key's place in the table, or WALKER_SLOTS. Most buckets are empty, and not worth a call. */
static __always_inline __u32 find_walker(const struct walker_table *table, __u32 key)
{
	const __u32 *keys = table->keys[key % WALKER_BUCKETS];
	__u32 any = 0;

	for (int way = 0; way < WALKER_WAYS; way++)
		any |= keys[way];
	return key && any ? search_walkers(key) : WALKER_SLOTS;
}

/*
 * Appends `work->managed`, of which the caller has set what it knows, and all that follows it.
 * False if the record has no room.
 */
__noinline int run_walker(struct workspace *work, __u64 slot, bool is_for_labels)
{
	const struct walker_table *table = bpf_map_lookup_elem(&walkers, &(__u32){ 0 });
	struct task_struct *task = bpf_get_current_task_btf();

	OPAQUE(slot);
	if (!work || !table || slot >= WALKER_SLOTS)
		return false;
	const struct walker_process *process = &table->processes[0][0] + slot;
	struct walker_machine *machine = &work->machine;
	struct record_managed *head = record_end(work);
	__u64 size = work->managed.native_count * sizeof(*work->positions);

	OPAQUE(size);
	if (size > sizeof(work->positions) || work->size + sizeof(*head) + size > MANAGED_SPACE)
		return false;
	work->managed.serial = process->serial;
	work->size += sizeof(*head);
	bpf_probe_read_kernel(record_end(work), size, work->positions);
	work->size += size;

	*machine = (struct walker_machine){};
	__builtin_memset(work->line_starts, 0, sizeof(work->line_starts));
	machine->registers[WALKER_THREAD_POINTER] = THREAD_POINTER(task->thread);
	machine->registers[WALKER_BIAS] = work->managed.bias + process->bias;
	machine->registers[WALKER_HAS_COPY] = work->header.end == END_COPY;
	machine->registers[WALKER_PC] = work->registers[REGISTER_PC];
	machine->registers[WALKER_SP] = work->registers[REGISTER_SP];
	machine->registers[WALKER_FP] = work->registers[REGISTER_FP];
	machine->registers[WALKER_COPY_PC] = unwind_lookup_address(&work->state);
	machine->registers[WALKER_COPY_SP] = work->state.sp;
	machine->registers[WALKER_COPY_FP] = work->state.fp;
	__builtin_memcpy(&machine->registers[WALKER_FIRST_PARAMETER], process->parameters,
			 sizeof(process->parameters));
	if (is_for_labels && process->parameters[0] &&
	    find_go_thread(work->registers[REGISTER_GOROUTINE], work->registers[REGISTER_SP],
			   &work->go_thread))
		machine->registers[WALKER_GOROUTINE] = work->go_thread.goroutine.g;

	struct walker_run run = { work, table->programs[process->program % WALKER_PROGRAMS] };

	work->steps_left = WALKER_STEPS;
	bpf_loop(WALKER_STEPS, run_walker_steps, &run, 0);
	append_kept_blocks(work);
	work->managed.bias = machine->registers[WALKER_BIAS];
	work->managed.is_done = machine->is_done;
	*head = work->managed;
	return true;
}

static __always_inline bool run_label_walker(struct workspace *work, __u32 slot)
{
	__u32 start = work->size;

	if (slot == WALKER_SLOTS)
		return false;
	work->managed = (struct record_managed){};
	if (!run_walker(work, slot, true) || !work->managed.frame_count) {
		work->size = start;
		return false;
	}
	work->header.flags |= RECORD_HAS_LABELS;
	return true;
}

static __always_inline void append_labels(struct workspace *work, const struct walker_table *table,
					  __u32 parent)
{
	__u32 slot = find_walker(table, WALKER_LABELS_KEY | work->header.pid);

	if (slot == WALKER_SLOTS && parent)
		slot = find_walker(table, WALKER_LABELS_KEY | parent);
	/* With no rule even for its leaf, this code may be new to user space, as after an exec. */
	if (!run_label_walker(work, slot) && work->header.end == END_COPY &&
	    !work->header.user_depth)
		run_label_walker(work, find_walker(table, WALKER_LABELS_KEY));
}

static __always_inline void append_managed_frames(struct workspace *work,
						  const struct walker_table *table,
						  struct task_struct *task, __u32 parent)
{
	__u32 slot = find_walker(table, work->header.pid);
	__u32 executable = task_executable_key(task);
	__u64 code_start = task->mm->start_code;
	__u64 count = work->header.user_depth;
	__u64 bias = 0;

	if (slot == WALKER_SLOTS && (slot = find_walker(table, executable)) != WALKER_SLOTS)
		bias = code_start;
	if (slot == WALKER_SLOTS && (slot = find_walker(table, parent)) == WALKER_SLOTS)
		return;
	work->managed = (struct record_managed){
		.first_sp = work->registers[REGISTER_SP],
		.native_count = count < WALKER_NATIVE_FRAMES ? count : WALKER_NATIVE_FRAMES,
		.bias = bias,
		.code_start = code_start,
		.executable = executable,
	};
	if (run_walker(work, slot, false))
		work->header.flags |= RECORD_HAS_MANAGED;
}

/* User space has yet to hear of a new process, but may know its executable or its parent. */
static __always_inline void run_walkers(struct workspace *work, struct task_struct *task)
{
	const struct walker_table *table = bpf_map_lookup_elem(&walkers, &(__u32){ 0 });
	__u32 parent = task_forked_from(task);

	if (!table)
		return;
	append_labels(work, table, parent);
	append_managed_frames(work, table, task, parent);
}
