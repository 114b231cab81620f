/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Unwinds the current user stack into a record with cached rules. On a miss, copies the rest. */
#pragma once

#include "bpf/interpreters/step.h"
#include "bpf/task.bpf.h"
#include "bpf/unwind/step.h"

#define WINDOW_SIZE 1024 /* stack bytes fetched at once; divides a page */
#define MEMO_SIZE 2048
#define RECORD_SPACE 65536

struct unwind_memory {
	__u64 start;
	__u8 bytes[WINDOW_SIZE];
};

/* Too large for the BPF stack or a per-CPU map, so it is a plain array indexed by CPU. */
struct workspace {
	struct unwind_state state;
	struct unwind_memory window;
	__u64 registers[PT_REGS_WORDS];
	__u64 memo_salt;
	__u32 size;       /* of the record so far */
	__u32 user_start; /* where its user frames are */
	bool needs_all_registers;
	struct walker_machine machine;
	struct record_managed managed;
	struct record_position positions[WALKER_NATIVE_FRAMES];
	__u8 kept[WALKER_KEPT_SPACE + sizeof(struct kept_block) + WALKER_KEPT_BLOCK];
	__u64 memo[MEMO_SIZE]; /* recent lookups: part of the key, then the rule's index */
	union {
		struct record_header header;
		/* The verifier cannot add up offset and length, so allow for the most of both. */
		__u8 record[RECORD_SPACE + WALKER_KEPT_SPACE];
	};
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct rule_cache);
} rules SEC(".maps");

static __always_inline void *record_end(struct workspace *work)
{
	__u64 size = work->size;

	OPAQUE(size);
	return &work->record[size % RECORD_SPACE];
}

static __always_inline void record_append(struct workspace *work, __u64 word)
{
	*(__u64 *)record_end(work) = word;
	work->size += sizeof(word);
}

static __always_inline bool unwind_read(struct unwind_memory *memory, __u64 address, __u64 *value)
{
	__u64 start = address & ~(__u64)(WINDOW_SIZE - 1);

	if (address % sizeof(*value))
		return false;
	if (start != memory->start) {
		memory->start = start;
		/* A failed read leaves zeros, which no step accepts as a return address. */
		if (bpf_probe_read_user(memory->bytes, WINDOW_SIZE, (void *)start))
			return false;
	}
	OPAQUE(address);
	*value = *(__u64 *)&memory->bytes[address & (WINDOW_SIZE - sizeof(*value))];
	return true;
}

/* A global function is verified once, however many paths lead to it. */
__noinline int search_rule_cache(__u64 address_space, __u64 address)
{
	const struct rule_cache *cache = bpf_map_lookup_elem(&rules, &(__u32){ 0 });

	return cache ? cache_find_rule(cache, address_space, address) : 0;
}

static __always_inline __u32 find_rule(struct workspace *work, __u64 address)
{
	__u64 key = cache_key(work->memo_salt, address);
	__u64 *memo = &work->memo[(key >> 53) % MEMO_SIZE];

	/* The top 11 bits chose the slot, so only the others can tell its keys apart. */
	key <<= 11;
	if ((*memo ^ key) < CACHE_RULES)
		return *memo;
	__u32 index = search_rule_cache(work->header.address_space, address);

	if (index)
		*memo = (key & ~(__u64)(CACHE_RULES - 1)) | index;
	return index;
}

struct walk {
	struct workspace *work;
	const struct rule_cache *cache;
};

static __always_inline long stop_walk(struct workspace *work, enum record_end end)
{
	work->header.end = end;
	return 1;
}

static __always_inline void append_frame(struct workspace *work, __u64 address)
{
	__u64 depth = work->header.user_depth++;
	__u64 first_sp = work->registers[REGISTER_SP];

	record_append(work, address);
	OPAQUE(depth);
	if (depth < WALKER_NATIVE_FRAMES)
		work->positions[depth] = (struct record_position){ work->state.sp - first_sp,
								   work->state.fp - first_sp };
}

static long walk_frame(__u32 depth, struct walk *walk)
{
	struct workspace *work = walk->work;
	__u64 index = find_rule(work, unwind_lookup_address(&work->state));

	OPAQUE(index);
	const struct unwind_rule *rule = &walk->cache->rules[index % CACHE_RULES];

	if (rule->kind == UNWIND_RULE_NONE || rule->kind == UNWIND_RULE_COMPLEX) {
		work->needs_all_registers = rule->kind == UNWIND_RULE_COMPLEX;
		return stop_walk(work, END_COPY);
	}
	append_frame(work, unwind_frame_address(&work->state, rule));
	work->header.flags |= rule->flags & UNWIND_GUESSED ? RECORD_GUESSED : 0;
	if (rule->kind == UNWIND_RULE_ROOT)
		return stop_walk(work, END_ROOT);
	if (unwind_step(&work->state, rule, &work->window) == UNWIND_STEPPED)
		return 0;
	/* A new thread has no caller yet. User space needs every register to recognise one. */
	work->needs_all_registers = depth == 0;
	return stop_walk(work, depth == 0 ? END_COPY : END_BAD_FRAME);
}

static long walk_frame_pointer(__u32 depth, struct walk *walk)
{
	struct workspace *work = walk->work;

	(void)depth;
	append_frame(work, unwind_lookup_address(&work->state));
	if (unwind_step(&work->state, &UNWIND_FRAME_POINTER_RULE, &work->window) != UNWIND_STEPPED)
		return stop_walk(work, END_FRAME_POINTER);
	return 0;
}

struct copying {
	struct workspace *work;
	__u64 address;
	__u64 end;
	__u32 readable_size; /* of the record, up to the last page that was present */
};

/* Copies page by page, since one large read fails at any untouched page, as in an unused buffer. */
static long copy_page(__u32 index, struct copying *copying)
{
	struct workspace *work = copying->work;
	__u64 size = UNWIND_PAGE_SIZE - copying->address % UNWIND_PAGE_SIZE;

	(void)index;
	if (size > copying->end - copying->address)
		size = copying->end - copying->address;
	OPAQUE(size);
	if (size == 0 || size > UNWIND_PAGE_SIZE)
		return 1;
	long failed = bpf_probe_read_user(record_end(work), size, (void *)copying->address);

	work->size += size;
	copying->address += size;
	if (!failed)
		copying->readable_size = work->size;
	return 0;
}

/* Returns the copy's header inside the record. */
static __always_inline struct record_copy *append_copy(struct workspace *work,
						       struct task_struct *task, __u32 limit)
{
	struct record_copy *copy = record_end(work);

	__builtin_memcpy(copy->registers, work->registers, sizeof(copy->registers));
	copy->has_all_registers = work->header.user_depth == 0;
	copy->is_interrupted = true;
	if (!copy->has_all_registers) {
		copy->registers[REGISTER_LINK] = work->state.link;
		copy->registers[REGISTER_PC] = work->state.pc;
		copy->registers[REGISTER_SP] = work->state.sp;
		copy->registers[REGISTER_FP] = work->state.fp;
		copy->is_interrupted = work->state.is_interrupted;
	}
	work->size += sizeof(*copy);

	__u64 sp = copy->registers[REGISTER_SP];
	__u64 bottom = sp - RED_ZONE_SIZE;
	__u64 size = task_stack_top(task, sp) - bottom;
	__u32 start = work->size;

	if (size > SAMPLER_RECORD_LIMIT - start)
		size = SAMPLER_RECORD_LIMIT - start;
	if (size > limit) {
		size = limit;
		work->header.flags |= RECORD_SHORTENED;
	}
	struct copying copying = { work, bottom, bottom + (size & ~7ULL), start };

	bpf_loop(RECORD_SPACE / UNWIND_PAGE_SIZE + 1, copy_page, &copying, 0);
	/* A page boundary lies inside a word of the copy if the stack pointer is misaligned. */
	copy->size = (copying.readable_size - start) & ~7U;
	work->size = start + copy->size;
	return copy;
}

/* Appends the user frames, and sets the header's `end`. */
static __always_inline void walk_user_stack(struct workspace *work, struct task_struct *task)
{
	struct walk walk = { work, bpf_map_lookup_elem(&rules, &(__u32){ 0 }) };
	const __u64 *registers = work->registers;

	/* Even for a precise event these are the interrupt's, which match the stack's contents. */
	if (!walk.cache || !task_has_user_stack(task) ||
	    bpf_probe_read_kernel(work->registers, sizeof(work->registers),
				  (void *)bpf_task_pt_regs(task)))
		return;
	/* io_uring's workers have an address space but never enter it. */
	if (!registers[REGISTER_PC] || !registers[REGISTER_SP])
		return;
	if (REGISTERS_ARE_32_BIT(registers)) {
		record_append(work, registers[REGISTER_PC]);
		work->header.user_depth = 1;
		work->header.end = END_ABI;
		return;
	}
	work->state = (struct unwind_state){
		.pc = registers[REGISTER_PC],
		.sp = registers[REGISTER_SP],
		.fp = registers[REGISTER_FP],
		.link = registers[REGISTER_LINK],
		.address_mask = USER_ADDRESS_MASK,
		.is_interrupted = true,
	};
	work->window.start = 1; /* matches no window */
	work->header.address_space = task_address_space(task);
	__u64 group = cache_eviction_group(work->header.address_space);

	work->memo_salt =
		cache_key(work->header.address_space, READ_WORD(walk.cache->evictions[group]));
	work->header.end = END_DEPTH;
	work->user_start = work->size;
	if (config.follows_frame_pointers)
		bpf_loop(config.max_stack, walk_frame_pointer, &walk, 0);
	else
		bpf_loop(config.max_stack, walk_frame, &walk, 0);
	/* User space starts again from the sample when it will need every register. */
	if (work->header.end == END_COPY && work->needs_all_registers) {
		work->size = work->user_start;
		work->header.user_depth = 0;
		work->header.flags &= ~RECORD_GUESSED;
	}
}
