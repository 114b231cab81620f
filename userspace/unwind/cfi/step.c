/* The full step from a frame to its caller, with every register and DWARF expressions. */
#include <dwarf.h>

#include "unwind/cfi/cfi.h"

#define MAX_OPERANDS 32
#define MAX_OPERATIONS 1000
#define LARGEST_RED_ZONE 128

/* Failure is sticky, as it is in the cursor. */
struct machine {
	struct cursor code;
	const struct registers *registers;
	const struct unwind_memory *stack;
	uint64_t operands[MAX_OPERANDS];
	size_t count;
	enum cfi_outcome failure; /* of a read */
};

static bool is_known(const struct registers *registers, uint64_t number)
{
	return number < DWARF_REGISTERS && (registers->known >> number & 1);
}

static uint64_t fail(struct machine *machine)
{
	machine->code.failed = true;
	return 0;
}

static void push(struct machine *machine, uint64_t value)
{
	if (machine->count < MAX_OPERANDS)
		machine->operands[machine->count++] = value;
	else
		fail(machine);
}

static uint64_t pop(struct machine *machine)
{
	return machine->count ? machine->operands[--machine->count] : fail(machine);
}

static uint64_t peek(struct machine *machine, size_t depth)
{
	return depth < machine->count ? machine->operands[machine->count - 1 - depth]
				      : fail(machine);
}

static uint64_t register_plus_offset(struct machine *machine, uint64_t number)
{
	if (!is_known(machine->registers, number))
		return fail(machine);
	return machine->registers->values[number] + cursor_sleb128(&machine->code);
}

static uint64_t load(struct machine *machine, unsigned int size)
{
	uint64_t address = pop(machine);
	uint64_t word;

	if (machine->code.failed || size < 1 || size > 8)
		return fail(machine);
	if (!stack_read(machine->stack, address, &word)) {
		bool is_in_red_zone = machine->stack->start - address <= LARGEST_RED_ZONE;

		word = machine->stack->red_zone_word;
		if (!is_in_red_zone || !word) {
			machine->failure = is_in_red_zone ? CFI_IN_RED_ZONE : CFI_OUTSIDE_STACK;
			return fail(machine);
		}
	}
	return word & (UINT64_MAX >> (64 - 8 * size));
}

static uint64_t combine(struct machine *machine, uint8_t opcode)
{
	uint64_t b = pop(machine);
	uint64_t a = pop(machine);

	switch (opcode) {
	case DW_OP_plus:
		return a + b;
	case DW_OP_minus:
		return a - b;
	case DW_OP_mul:
		return a * b;
	case DW_OP_div:
		if (b == UINT64_MAX)
			return -a;
		return b ? (uint64_t)((int64_t)a / (int64_t)b) : fail(machine);
	case DW_OP_mod:
		return b ? a % b : fail(machine);
	case DW_OP_and:
		return a & b;
	case DW_OP_or:
		return a | b;
	case DW_OP_xor:
		return a ^ b;
	case DW_OP_shl:
		return b < 64 ? a << b : 0;
	case DW_OP_shr:
		return b < 64 ? a >> b : 0;
	case DW_OP_shra:
		return (int64_t)a >> min_u64(b, 63);
	case DW_OP_eq:
		return a == b;
	case DW_OP_ne:
		return a != b;
	case DW_OP_lt:
		return (int64_t)a < (int64_t)b;
	case DW_OP_le:
		return (int64_t)a <= (int64_t)b;
	case DW_OP_gt:
		return (int64_t)a > (int64_t)b;
	case DW_OP_ge:
		return (int64_t)a >= (int64_t)b;
	default:
		return fail(machine);
	}
}

/* Runs an operation that pushes one value, and returns the value. */
static uint64_t compute(struct machine *machine, uint8_t opcode)
{
	struct cursor *code = &machine->code;
	uint64_t value;

	switch (opcode) {
	case DW_OP_lit0 ... DW_OP_lit31:
		return opcode - DW_OP_lit0;
	case DW_OP_breg0 ... DW_OP_breg31:
		return register_plus_offset(machine, opcode - DW_OP_breg0);
	case DW_OP_bregx:
		return register_plus_offset(machine, cursor_uleb128(code));
	case DW_OP_const1u:
		return cursor_u8(code);
	case DW_OP_const1s:
		return (int8_t)cursor_u8(code);
	case DW_OP_const2u:
		return cursor_u16(code);
	case DW_OP_const2s:
		return (int16_t)cursor_u16(code);
	case DW_OP_const4u:
		return cursor_u32(code);
	case DW_OP_const4s:
		return (int32_t)cursor_u32(code);
	case DW_OP_const8u:
	case DW_OP_const8s:
		return cursor_u64(code);
	case DW_OP_constu:
		return cursor_uleb128(code);
	case DW_OP_consts:
		return cursor_sleb128(code);
	case DW_OP_dup:
		return peek(machine, 0);
	case DW_OP_over:
		return peek(machine, 1);
	case DW_OP_pick:
		return peek(machine, cursor_u8(code));
	case DW_OP_deref:
		return load(machine, 8);
	case DW_OP_deref_size:
		return load(machine, cursor_u8(code));
	case DW_OP_plus_uconst:
		return pop(machine) + cursor_uleb128(code);
	case DW_OP_neg:
		return -pop(machine);
	case DW_OP_not:
		return ~pop(machine);
	case DW_OP_abs:
		value = pop(machine);
		return (int64_t)value < 0 ? -value : value;
	default:
		return combine(machine, opcode);
	}
}

/* Moves the top operand down past `depth` others. */
static void sink_top(struct machine *machine, size_t depth)
{
	if (machine->count <= depth) {
		fail(machine);
		return;
	}

	uint64_t *slot = &machine->operands[machine->count - 1 - depth];
	uint64_t top = slot[depth];

	memmove(slot + 1, slot, depth * sizeof(*slot));
	*slot = top;
}

static void run_operation(struct machine *machine)
{
	struct cursor *code = &machine->code;
	uint8_t opcode = cursor_u8(code);

	if (opcode == DW_OP_skip || opcode == DW_OP_bra) {
		int16_t distance = cursor_u16(code);

		if (opcode == DW_OP_skip || pop(machine))
			cursor_seek(code, code->position + distance);
	} else if (opcode == DW_OP_swap || opcode == DW_OP_rot) {
		sink_top(machine, opcode == DW_OP_swap ? 1 : 2);
	} else if (opcode == DW_OP_drop) {
		pop(machine);
	} else if (opcode != DW_OP_nop) {
		push(machine, compute(machine, opcode));
	}
}

/* Runs a location's expression, with the CFA pushed first unless that is NULL. */
static enum cfi_outcome evaluate(const struct cfi_location *location, const uint64_t *cfa,
				 const struct registers *registers,
				 const struct unwind_memory *stack, uint64_t *result)
{
	struct machine machine = {
		.code = cursor_over(location->expression, location->expression_size),
		.registers = registers,
		.stack = stack,
	};

	if (cfa)
		push(&machine, *cfa);
	for (int i = 0; i < MAX_OPERATIONS && cursor_remaining(&machine.code); i++)
		run_operation(&machine);
	*result = pop(&machine);
	if (machine.failure != CFI_DONE)
		return machine.failure;
	return machine.code.failed || cursor_remaining(&machine.code) ? CFI_UNUSABLE : CFI_DONE;
}

/* The value of a location, or for the CFI_AT_ kinds its address. */
static enum cfi_outcome locate(const struct cfi_location *location, const uint64_t *cfa,
			       const struct registers *registers, const struct unwind_memory *stack,
			       uint64_t *result)
{
	switch (location->kind) {
	case CFI_AT_OFFSET:
	case CFI_IS_OFFSET:
		if (!cfa)
			return CFI_UNUSABLE;
		*result = *cfa + location->offset;
		return CFI_DONE;
	case CFI_IN_REGISTER:
		if (!is_known(registers, location->source))
			return CFI_UNUSABLE;
		*result = registers->values[location->source] + location->offset;
		return CFI_DONE;
	case CFI_AT_EXPRESSION:
	case CFI_IS_EXPRESSION:
		return evaluate(location, cfa, registers, stack, result);
	default:
		return CFI_UNUSABLE;
	}
}

static enum cfi_outcome recover(const struct architecture *architecture,
				const struct cfi_function *function, const struct cfi_row *row,
				size_t number, uint64_t cfa, const struct registers *registers,
				const struct unwind_memory *stack, uint64_t *value)
{
	const struct cfi_location *location = &row->registers[number];

	if (location->kind != CFI_UNCHANGED) {
		enum cfi_outcome outcome = locate(location, &cfa, registers, stack, value);

		if (outcome != CFI_DONE ||
		    (location->kind != CFI_AT_OFFSET && location->kind != CFI_AT_EXPRESSION))
			return outcome;

		/* In an epilogue, CFI still names slots that were popped. The register has the
		 * value. */
		uint64_t sp = registers->values[architecture->sp];
		bool is_gone = *value < sp ||
			       (number == architecture->fp && *value >= cfa &&
				!function->is_signal_frame && location->kind == CFI_AT_EXPRESSION);

		if (!is_gone || number == function->return_column)
			return stack_read(stack, *value, value) ? CFI_DONE : CFI_OUTSIDE_STACK;
	}
	if (number == architecture->sp) {
		*value = cfa;
		return CFI_DONE;
	}
	/* Keep even scratch registers: a caller's CFI uses one only if it survives the call. */
	*value = registers->values[number];
	return is_known(registers, number) && number != architecture->pc ? CFI_DONE : CFI_UNUSABLE;
}

enum cfi_outcome cfi_step(const struct architecture *architecture,
			  const struct cfi_function *function, uint64_t address,
			  const struct unwind_memory *stack, struct registers *registers)
{
	struct registers caller = {};
	struct cfi_rows rows;
	uint64_t cfa;

	cfi_rows_init(&rows, function);
	do {
		if (!cfi_rows_next(&rows))
			return CFI_UNUSABLE;
	} while (rows.end <= address);

	enum cfi_outcome outcome = locate(&rows.row.cfa, NULL, registers, stack, &cfa);

	if (outcome != CFI_DONE)
		return outcome;
	for (size_t i = 0; i < DWARF_REGISTERS; i++) {
		outcome = recover(architecture, function, &rows.row, i, cfa, registers, stack,
				  &caller.values[i]);
		if (outcome == CFI_DONE)
			caller.known |= UINT64_C(1) << i;
		else if (i == function->return_column || i == architecture->sp)
			return outcome;
	}
	caller.values[architecture->pc] = caller.values[function->return_column];
	caller.known |= UINT64_C(1) << architecture->pc;
	*registers = caller;
	return CFI_DONE;
}
