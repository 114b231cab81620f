/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Runs the walker of the current process, and appends its frames to the record. */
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
	*value = *(__u64 *)&work->lines[address % (LINE_COUNT * LINE_SIZE)] &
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

	machine->registers[WALKER_PC] = *(__u64 *)&work->record[offset % RECORD_SPACE];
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

static long run_walker_step(__u32 index, struct walker_run *run)
{
	(void)index;
	return !walker_step(&run->work->machine, run->program);
}

static __always_inline const struct walker_process *find_walker(const struct walker_table *table,
								__u32 key)
{
	__u64 bucket = key % WALKER_BUCKETS;
	__u64 way = 0;

	while (way < WALKER_WAYS && table->keys[bucket][way] != key)
		way++;
	if (!key || way == WALKER_WAYS)
		return NULL;
	/* Makes the ways one path for the verifier, which would else check all the rest for each.
	 */
	way += bucket * WALKER_WAYS;
	OPAQUE(way);
	return &table->processes[0][0] + way % (WALKER_BUCKETS * WALKER_WAYS);
}

static __always_inline void append_managed_frames(struct workspace *work, struct task_struct *task)
{
	const struct walker_table *table = bpf_map_lookup_elem(&walkers, &(__u32){ 0 });
	struct walker_machine *machine = &work->machine;
	struct record_managed *head = record_end(work);
	__u64 count = work->header.user_depth;

	if (!table)
		return;
	const struct walker_process *process = find_walker(table, work->header.pid);
	__u32 executable = task_executable_key(task);
	__u64 code_start = task->mm->start_code;
	__u64 bias = 0;

	/* User space has yet to hear of a new process, but may know its executable or its parent.
	 */
	if (!process && (process = find_walker(table, executable)))
		bias = code_start;
	if (!process && !(process = find_walker(table, task_forked_from(task))))
		return;
	if (count > WALKER_NATIVE_FRAMES)
		count = WALKER_NATIVE_FRAMES;
	work->managed = (struct record_managed){ .first_sp = work->registers[REGISTER_SP],
						 .serial = process->serial,
						 .native_count = count,
						 .code_start = code_start,
						 .executable = executable };
	work->size += sizeof(*head);
	bpf_probe_read_kernel(record_end(work), count * sizeof(*work->positions), work->positions);
	work->size += count * sizeof(*work->positions);

	*machine = (struct walker_machine){};
	__builtin_memset(work->line_starts, 0, sizeof(work->line_starts));
	machine->registers[WALKER_THREAD_POINTER] = THREAD_POINTER(task->thread);
	machine->registers[WALKER_BIAS] = bias + process->bias;
	machine->registers[WALKER_HAS_COPY] = work->header.end == END_COPY;
	machine->registers[WALKER_PC] = work->registers[REGISTER_PC];
	machine->registers[WALKER_SP] = work->registers[REGISTER_SP];
	machine->registers[WALKER_FP] = work->registers[REGISTER_FP];
	machine->registers[WALKER_COPY_PC] = unwind_lookup_address(&work->state);
	machine->registers[WALKER_COPY_SP] = work->state.sp;
	machine->registers[WALKER_COPY_FP] = work->state.fp;
	__builtin_memcpy(&machine->registers[WALKER_FIRST_PARAMETER], process->parameters,
			 sizeof(process->parameters));

	struct walker_run run = { work, table->programs[process->program % WALKER_PROGRAMS] };

	bpf_loop(WALKER_STEPS, run_walker_step, &run, 0);
	append_kept_blocks(work);
	work->managed.bias = machine->registers[WALKER_BIAS];
	work->managed.is_done = machine->is_done;
	*head = work->managed;
	work->header.flags |= RECORD_HAS_MANAGED;
}
