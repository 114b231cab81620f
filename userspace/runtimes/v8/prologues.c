#include "runtimes/v8/prologues.h"

#include <fnmatch.h>

#include "common/arch.h"

#define SEARCHED_BYTES 1024
/* x86-64's instructions. */
#define MAKE_FRAME "\x55\x48\x89\xe5"   /* push rbp; mov rbp, rsp */
#define REMOVE_FRAME "\x48\x8b\xe5\x5d" /* mov rsp, rbp; pop rbp */
#define LOAD_BYTECODE "\x49\xbc"        /* mov r12, and eight bytes */
#define LOAD_BYTECODE_SIZE 10
#define MAX_BYTES_BEFORE_LOAD 8

static struct unwind_rule frameless(int32_t size)
{
	return (struct unwind_rule){ .kind = UNWIND_RULE_SP,
				     .cfa_offset = size,
				     .return_offset = -8 };
}

/* The offset just after the first such bytes from `start` on, or 0. */
static uint64_t find_end(struct memory *memory, const struct runtime_code *code, uint64_t start,
			 const char *wanted)
{
	uint8_t bytes[SEARCHED_BYTES];
	size_t size = min_u64(sizeof(bytes), code->size - start);

	if (ARCH_HOST != ARCH_X86_64 || !memory_read(memory, code->start + start, bytes, size))
		return 0;
	const uint8_t *found = memmem(bytes, size, wanted, strlen(wanted));

	return found ? start + (found - bytes) + strlen(wanted) : 0;
}

/* From `start` to the `end` of MAKE_FRAME, with `size` bytes above the stack pointer at first. */
static void add_entry_rules(struct runtime_code *code, uint64_t start, uint64_t end, int32_t size)
{
	uint64_t push = end - strlen(MAKE_FRAME);

	span_list_add(&code->rules, start, push, frameless(size));
	span_list_add(&code->rules, push, push + 1, frameless(8));
	span_list_add(&code->rules, push + 1, end, frameless(16));
}

/* It pads the arguments below its return address, and has a frame only around its own calls. */
static void add_adapter_rules(struct memory *memory, struct runtime_code *code)
{
	uint64_t start = 0;

	for (uint64_t made; (made = find_end(memory, code, start, MAKE_FRAME));) {
		add_entry_rules(code, start, made, 8);
		start = find_end(memory, code, made, REMOVE_FRAME) ?: code->size;
		span_list_add(&code->rules, made, start, UNWIND_FRAME_POINTER_RULE);
	}
	if (start)
		span_list_add(&code->rules, start, code->size, frameless(8));
}

/* It pops its return address and makes its caller's frame. Until then, that caller is skipped. */
static void add_setup_rules(struct memory *memory, struct runtime_code *code)
{
	uint64_t end = find_end(memory, code, 0, MAKE_FRAME);

	if (!end)
		return;
	add_entry_rules(code, 0, end, 16);
	span_list_add(&code->rules, end, code->size, UNWIND_FRAME_POINTER_RULE);
}

/* It is jumped to within a frame, and may end by removing it and then the arguments. */
static void add_inner_rules(struct memory *memory, struct runtime_code *code, bool returns)
{
	uint64_t end = returns ? find_end(memory, code, 0, REMOVE_FRAME) : 0;

	if (end) {
		span_list_add(&code->rules, 0, end, UNWIND_FRAME_POINTER_RULE);
		span_list_add(&code->rules, end, end + 1, frameless(8));
		span_list_add(&code->rules, end + 1, code->size - 1, UNWIND_FRAME_POINTER_RULE);
		span_list_add(&code->rules, code->size - 1, code->size, frameless(8));
	} else {
		span_list_add(&code->rules, 0, code->size, UNWIND_FRAME_POINTER_RULE);
	}
}

/* On arm64 it saves C's registers above its frame record, so its caller's stack starts higher. */
void v8_note_entry_from_c(struct runtime_code *code)
{
	if (ARCH_HOST == ARCH_ARM64)
		code->frame = CODE_FRAME_ANALYZE;
}

void v8_add_builtin_rules(struct memory *memory, const char *name, struct runtime_code *code)
{
	if (strcmp(name, "BaselineOutOfLinePrologue") == 0 ||
	    strcmp(name, "WasmLiftoffFrameSetup") == 0)
		add_setup_rules(memory, code);
	else if (fnmatch("JS*Entry", name, 0) == 0)
		v8_note_entry_from_c(code);
	else if (fnmatch("CallFunction_*", name, 0) == 0)
		add_adapter_rules(memory, code);
	else if (strcmp(name, "BaselineLeaveFrame") == 0)
		add_inner_rules(memory, code, true);
	else if (fnmatch("*InterpreterEnterAt*", name, 0) == 0 ||
		 fnmatch("ContinueTo*", name, 0) == 0 || fnmatch("*PrologueDeopt", name, 0) == 0)
		add_inner_rules(memory, code, false);
}

/* Builtins make and remove its frame, so only its first three instructions run without one. */
void v8_add_baseline_rules(struct memory *memory, struct runtime_code *code)
{
	uint64_t load = find_end(memory, code, 0, LOAD_BYTECODE) - strlen(LOAD_BYTECODE);
	uint64_t call = load + LOAD_BYTECODE_SIZE;

	if (load > MAX_BYTES_BEFORE_LOAD)
		return;
	span_list_add(&code->rules, 0, call + 1, frameless(8));
	span_list_add(&code->rules, call + 1, code->size, UNWIND_FRAME_POINTER_RULE);
}
