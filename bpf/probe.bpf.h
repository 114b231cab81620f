/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What runs at a probe on a user function: the sampling of allocations, and a hook's reports. */
#pragma once

#include "bpf/abi/byte_sampler.h"
#include "bpf/record.bpf.h"

#define MAP_ANONYMOUS 0x20
#define LOWEST_ERROR (-4095ULL)
#define TYPE_INFO_NAME_OFFSET 8

/* A sample that is about to be taken. */
struct probe_sample {
	__u64 period;
	__u64 address;
	__u64 text; /* where the type's name is, or 0 */
	struct record_detail detail;
	__u8 counter;
	bool has_returned;
};

/* The start of a call. */
struct call {
	__u64 pc;
	__u64 sp;
	__u64 return_address;
	__u64 size;
};

struct allocating_thread {
	struct byte_sampler sampler;
	struct call last_new; /* its sp is 0 unless the last call was to an operator new */
	/* The rest is about the outermost allocating call that is under way. */
	__u64 sp; /* as it started, or 0 if there is none */
	__u64 weight;
	__u64 size;
	__u64 result_address; /* where it stores its result, or 0 */
	__u64 action;
};

struct block_key {
	__u64 address_space;
	__u64 address;
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);

	__type(key, __u32);
	__type(value, struct allocating_thread);
} allocating SEC(".maps");

/* The sampled allocations that have not been freed. A hook keeps its own. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 262144);
	__type(key, struct block_key);
	__type(value, bool);
} blocks SEC(".maps");

/* Only this CPU's tasks contend, so whoever sees its own claim alone has the workspace. */
static __always_inline __u32 claim_workspace(__u32 cpu_number)
{
	for (__u32 slot = FIRST_PROBE_WORKSPACE; slot < WORKSPACE_COUNT; slot++) {
		__u32 index = cpu_number * WORKSPACE_COUNT + slot;
		struct workspace *work = bpf_map_lookup_elem(&workspaces, &index);

		if (!work)
			break;
		__sync_fetch_and_add(&work->claims, 1);
		if (READ_WORD(work->claims) == 1)
			return slot;
		__sync_fetch_and_add(&work->claims, -1);
	}
	return 0;
}

/* NULL, with the sample counted as lost, if no workspace is free. */
static __always_inline struct workspace *
begin_claimed_record(struct sampler_cpu *cpu, __u32 cpu_number, struct task_ids ids, __u32 counter)
{
	__u32 slot = claim_workspace(cpu_number);
	struct workspace *work = slot ? begin_record(cpu_number, slot, ids, counter) : NULL;

	if (!work) {
		__sync_fetch_and_add(&cpu->selected, 1);
		__sync_fetch_and_add(&cpu->lost, 1);
	}
	return work;
}

static __always_inline void release_workspace(struct workspace *work)
{
	__sync_fetch_and_add(&work->claims, -1);
}

static __always_inline void append_detail(struct workspace *work, const struct probe_sample *sample)
{
	struct record_detail *detail = (void *)&work->record[sizeof(work->header)];
	long size = sample->text ? bpf_probe_read_user_str(detail + 1, PROBE_TEXT_LIMIT,
							   (void *)sample->text)
				 : 0;

	*detail = sample->detail;
	detail->text_size = size > 0 ? size : 0;
	work->size += sizeof(*detail) + ((detail->text_size + 7) & ~7U);
	work->header.flags |= RECORD_HAS_DETAIL;
}

static __always_inline void take_probe_sample(void *context, const struct probe_sample *sample)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_ids ids = task_ids(task);
	__u32 cpu_number = bpf_get_smp_processor_id();
	struct sampler_cpu *cpu = bpf_map_lookup_elem(&cpus, &cpu_number);

	if (!cpu || !is_wanted_now(cpu, task, ids))
		return;
	struct workspace *work = begin_claimed_record(cpu, cpu_number, ids, sample->counter);

	if (!work)
		return;
	work->header.period = sample->period;
	work->header.data_address = sample->address;
	append_detail(work, sample);
	finish_sample(context, work, cpu, task, sample->has_returned);
	release_workspace(work);
}

static __always_inline struct block_key block_key(__u64 address)
{
	return (struct block_key){ task_address_space(bpf_get_current_task_btf()), address };
}

/* Returns whether the block was a sampled one. */
static __always_inline bool note_free(void *context, __u64 address)
{
	struct block_key key = block_key(address);

	/* A lookup takes no lock. */
	if (!bpf_map_lookup_elem(&blocks, &key) || bpf_map_delete_elem(&blocks, &key))
		return false;
	output_free(context, task_ids(bpf_get_current_task_btf()), address);
	return true;
}

static __always_inline struct allocating_thread *current_allocating_thread(void)
{
	static const struct allocating_thread fresh;
	__u32 tid = bpf_get_current_pid_tgid();
	struct allocating_thread *thread = bpf_map_lookup_elem(&allocating, &tid);

	if (thread)
		return thread;
	bpf_map_update_elem(&allocating, &tid, &fresh, BPF_ANY);
	return bpf_map_lookup_elem(&allocating, &tid);
}

static __always_inline __u64 requested_size(void *context, enum probe_action action,
					    const __u64 *arguments)
{
	switch (action) {
	case PROBE_CALLOC:
		return arguments[0] * arguments[1];
	case PROBE_REALLOC:
		note_free(context, arguments[0]);
		return arguments[1];
	case PROBE_MEMALIGN:
		return arguments[1];
	case PROBE_MMAP:
		/* With no access allowed, it only reserves addresses. */
		return (__u32)arguments[2] && arguments[3] & MAP_ANONYMOUS ? arguments[1] : 0;
	case PROBE_MREMAP:
		/* Only of a sampled mapping is it known that it is anonymous. */
		return note_free(context, arguments[0]) ? arguments[2] : 0;
	case PROBE_POSIX_MEMALIGN:
	case PROBE_JAVA_BUFFER:
	case PROBE_JAVA_OBJECT:
		return arguments[2];
	default:
		return arguments[0];
	}
}

/* No probe says when an operator new ends. It may jump to another, or call aligned_alloc(). */
static __always_inline bool continues_new(struct allocating_thread *thread, const __u64 *registers,
					  enum probe_action action, __u64 size)
{
	struct call *last = &thread->last_new;
	__u64 sp = registers[REGISTER_SP];

	if (action != PROBE_NEW) {
		bool is_called = action == PROBE_MEMALIGN && size == last->size && sp < last->sp;

		last->sp = 0;
		return is_called;
	}
	struct call call = { registers[REGISTER_PC], sp,
			     RETURN_ADDRESS_SIZE ? read_user_word(sp) : registers[REGISTER_LINK],
			     size };
	bool is_jump = call.pc != last->pc && call.sp == last->sp && call.size == last->size &&
		       call.return_address == last->return_address;

	*last = call;
	last->sp = is_jump ? 0 : sp;
	return is_jump;
}

/* Functions that allocate call each other, so only the outermost call counts. */
static __always_inline void enter_allocator(__u64 *registers, enum probe_action action,
					    const __u64 *arguments, struct probe_sample *sample)
{
	struct allocating_thread *thread = current_allocating_thread();
	__u64 sp = registers[REGISTER_SP];

	if (!thread || sp <= thread->sp)
		return;
	__u64 bytes = requested_size(registers, action, arguments);

	if (continues_new(thread, registers, action, bytes))
		return;
	__u64 size = action == PROBE_JAVA_BUFFER ? arguments[3] : bytes;
	__u64 weight = byte_sampler_weigh(&thread->sampler, size, bytes, config.allocation_period,
					  bpf_get_prandom_u32());

	if (probe_needs_return(action)) {
		thread->sp = sp;
		thread->weight = weight;
		thread->size = size;
		thread->result_address = action == PROBE_POSIX_MEMALIGN ? arguments[0] : 0;
		thread->action = action;
		return;
	}
	sample->period = weight;
	sample->detail.size = size;
	sample->detail.type = action == PROBE_NEW ? 0 : arguments[0];
}

static __always_inline void leave_allocator(const __u64 *registers, struct probe_sample *sample)
{
	struct allocating_thread *thread = current_allocating_thread();
	__u64 address = registers[REGISTER_RESULT];

	if (!thread || !thread->sp || registers[REGISTER_SP] < thread->sp + RETURN_ADDRESS_SIZE)
		return;
	thread->sp = 0;
	if (!thread->weight)
		return;
	if (thread->result_address &&
	    ((__u32)address ||
	     bpf_probe_read_user(&address, sizeof(address), (void *)thread->result_address)))
		return;
	if (!address || address >= LOWEST_ERROR)
		return;
	struct block_key key = block_key(address);

	sample->period = thread->weight;
	sample->address =
		bpf_map_update_elem(&blocks, &key, &(bool){ true }, BPF_ANY) ? 0 : address;
	sample->detail.size = thread->size;
	sample->detail.action = thread->action;
	sample->has_returned = true;
}

static __always_inline void take_report(void *context, const __u64 *arguments,
					struct probe_sample *sample)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_ids ids = task_ids(task);
	enum hook_report report = (__u32)arguments[0];

	if (report == HOOK_FREED) {
		/* Any thread can free what a selected one allocated. */
		if (config.allocation_counter != NO_SAMPLER_COUNTER &&
		    (config.filter == FILTER_THREADS || is_selected(task, ids)))
			output_free(context, ids, arguments[2]);
		return;
	}
	sample->period = arguments[1];
	sample->address = arguments[2];
	sample->text = arguments[3];
	sample->detail.size = arguments[4];
	if (report == HOOK_THREW_MANGLED)
		sample->detail.action = PROBE_THROW;
	if (report == HOOK_WAITED)
		sample->counter = config.lock_counter;
	else if (report == HOOK_THREW || report == HOOK_THREW_MANGLED)
		sample->counter = config.exception_counter;
	else if (report != HOOK_ALLOCATED)
		sample->period = 0;
}

/* .NET 8 throws this in C++ for each frame that a managed exception leaves, far too often to send.
 */
static __always_inline bool is_thrown_by_dotnet(const struct probe_sample *sample)
{
	static const char wanted[] = "16PAL_SEHException";
	char name[sizeof(wanted)];

	return sample->detail.action == PROBE_THROW &&
	       bpf_probe_read_user(name, sizeof(name), (void *)sample->text) == 0 &&
	       bpf_strncmp(name, sizeof(name), wanted) == 0;
}

static __always_inline void run_probe(__u64 *registers, enum probe_action action)
{
	__u64 arguments[] = { registers[REGISTER_ARGUMENT_1], registers[REGISTER_ARGUMENT_2],
			      registers[REGISTER_ARGUMENT_3], registers[REGISTER_ARGUMENT_4],
			      registers[REGISTER_ARGUMENT_5] };
	struct probe_sample sample = { .counter = config.allocation_counter,
				       .detail.action = action };

	if (action == PROBE_HOOK || action == PROBE_HOOK_MEMORY) {
		take_report(registers, arguments, &sample);
	} else if (action == PROBE_THROW) {
		sample.counter = config.exception_counter;
		sample.period = 1;
		sample.detail.type = arguments[1];
		sample.text = read_user_word(arguments[1] + TYPE_INFO_NAME_OFFSET);
	} else if (config.allocation_counter == NO_SAMPLER_COUNTER) {
		return;
	} else if (action == PROBE_FREE) {
		note_free(registers, arguments[0]);
	} else if (action == PROBE_RETURN) {
		leave_allocator(registers, &sample);
	} else {
		enter_allocator(registers, action, arguments, &sample);
	}
	if (sample.period && sample.counter != NO_SAMPLER_COUNTER && !is_thrown_by_dotnet(&sample))
		take_probe_sample(registers, &sample);
}
