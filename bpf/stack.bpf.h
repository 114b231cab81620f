/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Unwinds the current user stack into a record with cached rules. On a miss, copies the rest. */
#pragma once

#include "bpf/go.bpf.h"
#include "bpf/interpreters/step.h"
#include "bpf/loop.bpf.h"
#include "bpf/task.bpf.h"
#include "bpf/unwind/step.h"

#define MEMO_SIZE 2048
#define TRAIL_SIZE 1024
#define STACK_ALIGNMENT 16 /* at a call */
#define RECORD_SPACE 65536
#define LINE_SIZE 256 /* bytes that a walker's load fetches at once; divides a page */
#define LINE_COUNT 16

/* The part of one page of the stack that has been fetched. */
struct stack_window {
	__u64 start;
	__u64 size;
	__u64 stack_top;
	__u8 bytes[UNWIND_PAGE_SIZE];
};

struct unwind_memory {
	struct stack_window *window;
	bool may_fetch;
};

/* An ordinary frame that an earlier sample had at some stack address, with its rule. */
struct trail_frame {
	__u64 key; /* from trail_key() */
	__u16 cfa_offset;
	__s16 return_offset;
	__s16 fp_offset;
	__u8 kind;
	__u8 flags;
};

/* Too large for the BPF stack or a per-CPU map, so it is a plain array indexed by CPU. */
struct workspace {
	__u64 claims; /* by probes, which can be preempted */
	struct unwind_state state;
	struct stack_window window;
	__u64 registers[PT_REGS_WORDS];
	struct go_thread go_thread;
	__u64 memo_salt;
	__u32 size;       /* of the record so far */
	__u32 user_start; /* where its user frames are */
	bool needs_all_registers;
	bool has_returned;
	__u32 steps_left; /* of the walker */
	struct walker_machine machine;
	__u64 line_starts[LINE_COUNT];
	__u8 lines[LINE_COUNT * LINE_SIZE + sizeof(__u64)];
	struct record_managed managed;
	struct record_position positions[WALKER_NATIVE_FRAMES];
	__u8 kept[WALKER_KEPT_SPACE + sizeof(struct kept_block) + WALKER_KEPT_BLOCK];
	__u64 memo[MEMO_SIZE]; /* recent lookups: part of the key, then the rule's index */
	struct trail_frame trail[TRAIL_SIZE];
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

/* A cast in place would keep the array's alignment, and clang would then move single bytes. */
static __always_inline __u64 *word_at(void *bytes)
{
	return bytes;
}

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

/* A walk goes upwards, and a call to the kernel costs more than copying the rest of the page. */
__noinline int fetch_stack(struct stack_window *window, __u64 address)
{
	__u64 size = UNWIND_PAGE_SIZE - address % UNWIND_PAGE_SIZE;

	if (!window)
		return false;
	if (window->stack_top - address < size - sizeof(__u64))
		size = ((window->stack_top - address) & ~7ULL) + sizeof(__u64);
	OPAQUE(size);
	window->start = address;
	window->size = 0;
	if (size > UNWIND_PAGE_SIZE || bpf_probe_read_user(window->bytes, size, (void *)address))
		return false;
	window->size = size;
	return true;
}

static __always_inline bool unwind_read(struct unwind_memory *memory, __u64 address, __u64 *value)
{
	struct stack_window *window = memory->window;
	__u64 offset = address - window->start;

	if (address % sizeof(*value))
		return false;
	if (offset >= window->size) {
		if (!memory->may_fetch || !fetch_stack(window, address))
			return false;
		offset = 0;
	}
	OPAQUE(offset);
	*value = *word_at(&window->bytes[offset & (UNWIND_PAGE_SIZE - sizeof(*value))]);
	return true;
}

static __always_inline const struct go_thread *unwind_go_thread(struct unwind_memory *memory,
								__u64 goroutine)
{
	struct workspace *work =
		(void *)memory->window - __builtin_offsetof(struct workspace, window);

	return find_go_thread(goroutine ?: work->registers[REGISTER_GOROUTINE], work->state.sp,
			      &work->go_thread)
		       ? &work->go_thread
		       : NULL;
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

static __always_inline void append_frame(struct workspace *work, __u64 address,
					 const struct unwind_state *state)
{
	/* If it stayed in a register, the verifier would try each of its values. */
	__u64 depth = *(volatile __u16 *)&work->header.user_depth;
	__u64 first_sp = work->registers[REGISTER_SP];
	__u64 offset = work->user_start + depth * sizeof(address);

	work->header.user_depth = depth + 1;
	OPAQUE(offset);
	*word_at(&work->record[offset % RECORD_SPACE]) = address;
	OPAQUE(depth);
	if (depth < WALKER_NATIVE_FRAMES)
		work->positions[depth] =
			(struct record_position){ state->sp - first_sp, state->fp - first_sp };
}

static __always_inline bool has_room_for_frame(const struct workspace *work)
{
	return *(const volatile __u16 *)&work->header.user_depth < config.max_stack;
}

static __always_inline struct trail_frame *trail_frame_at(struct workspace *work, __u64 sp)
{
	OPAQUE(sp);
	return &work->trail[sp / STACK_ALIGNMENT % TRAIL_SIZE];
}

static __always_inline __u64 trail_key(const struct workspace *work,
				       const struct unwind_state *state)
{
	return unwind_lookup_address(state) ^ work->memo_salt;
}

static __always_inline void leave_trail(struct workspace *work, const struct unwind_rule *rule)
{
	/* Nonzero if it does not fit a trail_frame. Each branch would cost the verifier a path. */
	__u32 excess = (rule->kind - UNWIND_RULE_SP) >> 1 | (rule->flags & ~UNWIND_FP_SAVED) |
		       (__u32)(rule->cfa_offset | -rule->return_offset | -rule->fp_offset) >> 15;

	OPAQUE(excess);
	if (!excess)
		*trail_frame_at(work, work->state.sp) =
			(struct trail_frame){ trail_key(work, &work->state),
					      rule->cfa_offset,
					      rule->return_offset,
					      rule->fp_offset,
					      rule->kind,
					      rule->flags };
}

/*
 * The outer part of a stack seldom changes, so each caller is mostly where it was last time. This
 * takes those frames without a call or a hash, and stops at the first that differs.
 */
__noinline int follow_trail(struct workspace *work)
{
	if (!work)
		return 0;
	struct unwind_memory fetched = { .window = &work->window };
	struct unwind_state state = { work->state.pc, work->state.sp, work->state.fp,
				      .address_mask = USER_ADDRESS_MASK };

	do {
		const struct trail_frame *frame = trail_frame_at(work, state.sp);
		struct unwind_state caller = { state.pc, state.sp, state.fp,
					       .address_mask = USER_ADDRESS_MASK };

		if (!has_room_for_frame(work) || frame->key != trail_key(work, &state))
			break;
		struct unwind_rule rule = { frame->cfa_offset, frame->return_offset,
					    frame->fp_offset,
					    frame->kind == UNWIND_RULE_FP ? UNWIND_RULE_FP
									  : UNWIND_RULE_SP,
					    frame->flags & UNWIND_FP_SAVED };

		if (unwind_step(&caller, &rule, &fetched) != UNWIND_STEPPED)
			break;
		append_frame(work, unwind_lookup_address(&state), &state);
		state.pc = caller.pc;
		state.sp = caller.sp;
		state.fp = caller.fp;
	} while (may_repeat());
	work->state.pc = state.pc;
	work->state.sp = state.sp;
	work->state.fp = state.fp;
	return 0;
}

static __always_inline long walk_by_rule(struct workspace *work, const struct rule_cache *cache)
{
	__u64 index = find_rule(work, unwind_lookup_address(&work->state));

	OPAQUE(index);
	const struct unwind_rule *rule = &cache->rules[index % CACHE_RULES];

	if (rule->kind == UNWIND_RULE_NONE || rule->kind == UNWIND_RULE_COMPLEX) {
		work->needs_all_registers = rule->kind == UNWIND_RULE_COMPLEX;
		return stop_walk(work, END_COPY);
	}
	append_frame(work, unwind_frame_address(&work->state, rule), &work->state);
	work->header.flags |= rule->flags & UNWIND_GUESSED ? RECORD_GUESSED : 0;
	if (rule->kind == UNWIND_RULE_ROOT)
		return stop_walk(work, END_ROOT);
	leave_trail(work, rule);

	enum unwind_result result =
		unwind_step(&work->state, rule, &(struct unwind_memory){ &work->window, true });

	if (result == UNWIND_STEPPED) {
		if (!work->state.is_interrupted &&
		    trail_frame_at(work, work->state.sp)->key == trail_key(work, &work->state))
			follow_trail(work);
		return 0;
	}
	if (result == UNWIND_AT_ROOT)
		return stop_walk(work, END_ROOT);
	/* A new thread has no caller yet. User space needs every register to recognise one. */
	work->needs_all_registers = work->header.user_depth == 1;
	return stop_walk(work, work->needs_all_registers ? END_COPY : END_BAD_FRAME);
}

static __always_inline long walk_frame_pointer(struct workspace *work)
{
	append_frame(work, unwind_lookup_address(&work->state), &work->state);
	if (unwind_step(&work->state, &UNWIND_FRAME_POINTER_RULE,
			&(struct unwind_memory){ &work->window, true }) != UNWIND_STEPPED)
		return stop_walk(work, END_FRAME_POINTER);
	return 0;
}

/*
 * One callback for both ways. Given two, clang loads the address of the unused one too, and Linux
 * 6.18 refuses a program that points to a function which its verifier has dropped as dead.
 */
static long walk_frame(__u32 index, struct walk *walk)
{
	struct workspace *work = walk->work;

	(void)index;
	if (!has_room_for_frame(work))
		return 1;
	return config.follows_frame_pointers ? walk_frame_pointer(work)
					     : walk_by_rule(work, walk->cache);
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

/* Appends as much as can be read of `size` bytes, in whole words. Returns how many bytes. */
static __always_inline __u32 append_memory(struct workspace *work, __u64 address, __u64 size)
{
	__u32 start = work->size;
	struct copying copying = { work, address, address + (size & ~7ULL), start };

	bpf_loop(RECORD_SPACE / UNWIND_PAGE_SIZE + 1, copy_page, &copying, 0);
	/* A page boundary lies inside a word of the copy if the stack pointer is misaligned. */
	work->size = start + ((copying.readable_size - start) & ~7U);
	return work->size - start;
}

struct copy_plan {
	__u64 sampled_sp;
	__u64 sp;    /* where the walk has stopped */
	__u64 top;   /* of the stack that holds `sp` */
	__u64 limit; /* for both stacks together */
	__u64 other_start;
	__u64 other_size;
};

/*
 * For a Go thread, whose walk may go on in its other stack, narrows the plan to the stack that is
 * in use and gives that other one up to half of the limit, or whatever is left over.
 */
__noinline int plan_go_copy(const struct go_thread *thread, struct copy_plan *plan)
{
	if (!thread || !plan)
		return 0;
	/* The runtime only estimates where the stack of a thread that C made ends. */
	__u64 system_top = task_stack_top(bpf_get_current_task_btf(), thread->system.top);
	__u64 other_top = thread->goroutine.top;

	if (system_top - thread->system.top > SAMPLER_RECORD_LIMIT)
		system_top = thread->system.top;
	if (go_stack_holds(&thread->goroutine, plan->sp)) {
		plan->top = thread->goroutine.top;
		plan->other_start = thread->system.saved_sp;
		other_top = system_top;
	} else {
		plan->top = system_top;
		/* The saved sp is stale in a callback from C. */
		plan->other_start = go_stack_holds(&thread->goroutine, plan->sampled_sp)
					    ? plan->sampled_sp
					    : thread->goroutine.saved_sp;
	}
	__u64 first_size = plan->top - plan->sp + RED_ZONE_SIZE;
	__u64 room = plan->limit - (first_size < plan->limit / 2 ? first_size : plan->limit / 2);

	/* A call to the vDSO leaves it zero or stale, so take as much of the stack's top as fits.
	 */
	if (other_top == thread->goroutine.top) {
		__u64 size = other_top - thread->goroutine.bottom;
		__u64 start = other_top - (size < room ? size : room & ~7ULL);

		if (!plan->other_start || start < plan->other_start)
			plan->other_start = start;
	}
	plan->other_size = other_top - plan->other_start;
	if (plan->other_size > room)
		plan->other_size = room;
	return 0;
}

/* Returns the copy's header inside the record. */
static __always_inline struct record_copy *append_copy(struct workspace *work,
						       struct task_struct *task, __u32 limit)
{
	struct record_copy *copy = record_end(work);

	__builtin_memcpy(copy->registers, work->registers, sizeof(copy->registers));
	copy->has_all_registers = work->header.user_depth == 0;
	copy->is_interrupted = !work->has_returned;
	if (!copy->has_all_registers) {
		copy->registers[REGISTER_LINK] = work->state.link;
		copy->registers[REGISTER_PC] = work->state.pc;
		copy->registers[REGISTER_SP] = work->state.sp;
		copy->registers[REGISTER_FP] = work->state.fp;
		copy->is_interrupted = work->state.is_interrupted;
	}
	work->size += sizeof(*copy);

	__u64 sp = copy->registers[REGISTER_SP];
	__u64 room = SAMPLER_RECORD_LIMIT - work->size;
	struct copy_plan plan = { .sampled_sp = work->registers[REGISTER_SP],
				  .sp = sp,
				  .top = task_stack_top(task, sp),
				  .limit = limit < room ? limit : room };

	if (find_go_thread(work->registers[REGISTER_GOROUTINE], sp, &work->go_thread))
		plan_go_copy(&work->go_thread, &plan);
	__u64 size = plan.top - sp + RED_ZONE_SIZE;

	if (size > plan.limit - plan.other_size) {
		size = plan.limit - plan.other_size;
		work->header.flags |= limit < room ? RECORD_SHORTENED : 0;
	}
	copy->go_thread = work->go_thread;
	copy->size = append_memory(work, sp - RED_ZONE_SIZE, size);
	copy->other_start = plan.other_start;
	copy->other_size = append_memory(work, plan.other_start, plan.other_size);
	copy->size += copy->other_size;
	return copy;
}

/* Appends the user frames, and sets the header's `end`. With `has_returned`, the pc follows a call.
 */
static __always_inline void walk_user_stack(struct workspace *work, struct task_struct *task,
					    bool has_returned)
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
	if (work->header.end == END_IN_ENTRY)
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
		.is_interrupted = !has_returned,
	};
	work->has_returned = has_returned;
	work->window.size = 0;
	work->window.stack_top = task_stack_top(task, work->state.sp);
	work->header.address_space = task_address_space(task);
	__u64 group = cache_eviction_group(work->header.address_space);

	work->memo_salt =
		cache_key(work->header.address_space, READ_WORD(walk.cache->evictions[group]));
	work->header.end = END_DEPTH;
	work->user_start = work->size;
	bpf_loop(config.max_stack, walk_frame, &walk, 0);
	/* User space starts again from the sample when it will need every register. */
	if (work->header.end == END_COPY && work->needs_all_registers) {
		work->header.user_depth = 0;
		work->header.flags &= ~RECORD_GUESSED;
	}
	work->size += work->header.user_depth * sizeof(__u64);
}
