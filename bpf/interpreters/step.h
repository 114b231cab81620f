/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * One step of a walker. The BPF program and user space both compile this file, and each defines the
 * functions that reach outside the machine.
 */
#pragma once

#include <stdbool.h>

#include "bpf/abi/walker.h"

struct walker_machine {
	__u64 registers[WALKER_REGISTERS];
	__u64 hashed[WALKER_HASHED_WORDS]; /* the BPF stack has no room for these */
	__u32 next;                        /* the index of the next operation */
	bool is_done;                      /* it reached WALK_DONE, so its frames are complete */
};

/* Reads the target's memory into the low end of zeroed words. */
static bool walker_read(struct walker_machine *machine, __u64 address, __u32 size, __u64 *value);
/* Sets WALKER_PC, WALKER_SP and WALKER_FP. */
static bool walker_native_frame(struct walker_machine *machine, __u64 index);
static __u64 walker_thread_register(struct walker_machine *machine, __u64 index);
/* Room for one more frame, or NULL. */
static struct managed_frame *walker_add_frame(struct walker_machine *machine);
/* For WALK_IF_SEEN and WALK_KEEP. A frame counts as seen while there is no room to keep it. */
static bool walker_has_seen(struct walker_machine *machine);
static void walker_keep(struct walker_machine *machine, __u64 address, __u64 size);

static inline bool walker_hash_memory(struct walker_machine *machine, __u64 address, __u64 size,
				      __u64 *hash)
{
	__builtin_memset(machine->hashed, 0, sizeof(machine->hashed));
	if (size > sizeof(machine->hashed))
		size = sizeof(machine->hashed);
	if (size && !walker_read(machine, address, size, machine->hashed))
		return false;
	*hash = walker_hash(*hash, machine->hashed);
	return true;
}

static inline bool walker_emit(struct walker_machine *machine, __u32 flags)
{
	struct managed_frame *frame = walker_add_frame(machine);

	if (!frame)
		return false;
	frame->method = machine->registers[WALKER_METHOD];
	frame->check = machine->registers[WALKER_CHECK];
	frame->position = machine->registers[WALKER_POSITION];
	frame->flags = flags;
	frame->anchor = machine->registers[WALKER_ANCHOR];
	return true;
}

/* False when the walk is over. */
static inline bool walker_step(struct walker_machine *machine,
			       const struct walker_operation *program)
{
	const struct walker_operation *operation = &program[machine->next++ % WALKER_OPERATIONS];
	__u64 *registers = machine->registers;
	__u64 a = registers[operation->a % WALKER_REGISTERS];
	__u64 operand = registers[operation->b % WALKER_REGISTERS] + operation->constant;
	__u64 result = 0;
	bool jumps = false;

	switch (operation->code) {
	case WALK_LOAD:
		jumps = !walker_read(machine, operand, ((operation->a - 1) & 7) + 1, &result);
		break;
	case WALK_ADD:
		result = a + operand;
		break;
	case WALK_SUBTRACT:
		result = a - operand;
		break;
	case WALK_MULTIPLY:
		result = a * operand;
		break;
	case WALK_AND:
		result = a & operand;
		break;
	case WALK_XOR:
		result = a ^ operand;
		break;
	case WALK_SHIFT_RIGHT:
		result = a >> (operand & 63);
		break;
	case WALK_IF_EQUAL:
		jumps = a == operand;
		break;
	case WALK_IF_NOT_EQUAL:
		jumps = a != operand;
		break;
	case WALK_IF_BELOW:
		jumps = a < operand;
		break;
	case WALK_EMIT:
		return walker_emit(machine, operand);
	case WALK_NEXT_NATIVE:
		jumps = !walker_native_frame(machine, registers[WALKER_NATIVE_COUNT]++);
		break;
	case WALK_REGISTER:
		result = walker_thread_register(machine, operand);
		break;
	case WALK_HASH:
		result = registers[operation->out % WALKER_REGISTERS];
		jumps = !walker_hash_memory(machine, operand, a, &result);
		break;
	case WALK_IF_SEEN:
		jumps = walker_has_seen(machine);
		break;
	case WALK_KEEP:
		walker_keep(machine, operand, a);
		break;
	default:
		machine->is_done = operation->code == WALK_DONE;
		return false;
	}
	registers[operation->out % WALKER_REGISTERS] = result;
	registers[WALKER_ZERO] = 0;
	if (jumps)
		machine->next = operation->jump;
	return true;
}
