/*
 * Writes a walker, which bpf/abi/walker.h describes, as a list of operations with labels:
 *
 *	WALKER_APPEND(walker,
 *		LABEL(NEXT),
 *		IF_EQUAL(FRAME, VALUE(0), DONE),
 *		LOAD64(WALKER_METHOD, AT(FRAME, layout->code)),
 *		EMIT(VALUE(0)),
 *		LOAD64(FRAME, AT(FRAME, layout->caller)),
 *		GO_TO(NEXT));
 *
 * Running off the end is DONE. A plain load that cannot read its bytes is FAIL.
 */
#pragma once

#include "bpf/abi/walker.h"
#include "common/macros.h"
#include "target/memory.h"

enum walker_label {
	DONE = 1,
	FAIL,
	WALKER_FIRST_LABEL,
	WALKER_LABELS = 128,
};

/* A zeroed walker is empty. Processes whose operations are the same share them in the kernel. */
struct walker {
	struct walker_operation operations[WALKER_OPERATIONS];
	uint32_t count;
	uint16_t labels[WALKER_LABELS];
	uint32_t new_label_count;
	/* For what differs between processes, such as heap addresses. Read them as PARAMETER(N). */
	uint64_t parameters[WALKER_PARAMETERS];
	uint64_t bias; /* for WALKER_BIAS; the stage sets it */
};

#define PARAMETER(number) (WALKER_FIRST_PARAMETER + (number))

/* Operands. */
#define AT(base, offset) .b = (base), .constant = (uint64_t)(int64_t)(offset)
#define IN_IMAGE(image, address) AT(WALKER_BIAS, (address) - (image)->bias)
#define REGISTER(number) .b = (number)
#define VALUE(value) .constant = (uint64_t)(value)

#define WALK_LABEL UINT8_MAX /* never reaches the kernel */

/* clang-format off */
#define LABEL(label) { .code = WALK_LABEL, .jump = (label) }
#define TRY_LOAD(size, to, operand, label) { WALK_LOAD, (to), (size), operand, .jump = (label) }
#define LOAD64(to, operand) { WALK_LOAD, (to), 8, operand, .jump = FAIL }
#define LOAD32(to, operand) { WALK_LOAD, (to), 4, operand, .jump = FAIL }
#define LOAD16(to, operand) { WALK_LOAD, (to), 2, operand, .jump = FAIL }
#define LOAD8(to, operand) { WALK_LOAD, (to), 1, operand, .jump = FAIL }
#define SET(to, operand) { WALK_ADD, (to), WALKER_ZERO, operand }
#define ADD(to, from, operand) { WALK_ADD, (to), (from), operand }
#define SUBTRACT(to, from, operand) { WALK_SUBTRACT, (to), (from), operand }
#define MULTIPLY(to, from, operand) { WALK_MULTIPLY, (to), (from), operand }
#define AND(to, from, operand) { WALK_AND, (to), (from), operand }
#define XOR(to, from, operand) { WALK_XOR, (to), (from), operand }
#define SHIFT_RIGHT(to, from, operand) { WALK_SHIFT_RIGHT, (to), (from), operand }
#define IF_EQUAL(left, operand, label) { WALK_IF_EQUAL, .a = (left), operand, .jump = (label) }
#define IF_NOT_EQUAL(left, operand, label) { WALK_IF_NOT_EQUAL, .a = (left), operand, .jump = (label) }
#define IF_BELOW(left, operand, label) { WALK_IF_BELOW, .a = (left), operand, .jump = (label) }
#define GO_TO(label) { WALK_IF_EQUAL, .jump = (label) }
#define EMIT(flags) { WALK_EMIT, flags }
#define NEXT_NATIVE(label) { WALK_NEXT_NATIVE, .jump = (label) }
#define THREAD_REGISTER(to, index) { WALK_REGISTER, (to), VALUE(index) }
#define HASH(into, size_register, operand) { WALK_HASH, (into), (size_register), operand, .jump = FAIL }
#define TRY_HASH(into, size_register, operand, label) { WALK_HASH, (into), (size_register), operand, .jump = (label) }
#define IF_SEEN(label) { WALK_IF_SEEN, .jump = (label) }
#define KEEP(size_register, operand) { WALK_KEEP, .a = (size_register), operand }
#define KEEP_BYTES(size, operand) SET(WALKER_SCRATCH, VALUE(size)), { WALK_KEEP, .a = WALKER_SCRATCH, operand }
/* clang-format on */

#define WALKER_APPEND(walker, ...)                                                                 \
	do {                                                                                       \
		const struct walker_operation operations_[] = { __VA_ARGS__ };                     \
		walker_append(walker, operations_, ARRAY_SIZE(operations_));                       \
	} while (0)

void walker_append(struct walker *walker, const struct walker_operation *operations, size_t count);
/* What HASH makes of these bytes in the kernel. Both take only as many as it would. */
uint64_t walker_hash_bytes(uint64_t hash, const void *bytes, size_t size);
uint64_t walker_hash_target(uint64_t hash, struct memory *memory, uint64_t address, size_t size);
/* A label that no other has. They count down from the last, and a reader's own count up. */
uint32_t walker_new_label(struct walker *walker);
/* Turns labels into indices. Call it once, after the last append. */
void walker_link(struct walker *walker);
/* Links it so that, in place of DONE, it goes on with a linked one. False if that does not fit. */
bool walker_link_before(struct walker *walker, const struct walker *rest);
