/*
 * A rule for the few instructions of generated code that keep the caller's stack pointer, or the
 * return address, in some other register. It is COMPLEX, so the kernel sends all the registers.
 */
#pragma once

#include <string.h>

#include "bpf/abi/unwind_rule.h"
#include "common/macros.h"

#define UNWIND_IN_REGISTERS (1 << 13)

/* Registers go by their DWARF numbers. The instruction counts as its caller's, and is not shown. */
struct register_rule {
	uint8_t caller_sp;
	uint8_t return_address;
	bool is_return_in_memory; /* that register points at it */
	bool is_fp_saved;         /* the frame pointer points at the caller's */
	int16_t sp_offset;        /* added to the first register */
	int16_t return_offset;    /* and to the second, where that is a pointer */
};

_Static_assert(sizeof(struct register_rule) <= offsetof(struct unwind_rule, kind),
	       "it takes the place of a rule's offsets");

static inline struct unwind_rule register_rule_pack(struct register_rule registers)
{
	struct unwind_rule rule = { .kind = UNWIND_RULE_COMPLEX, .flags = UNWIND_IN_REGISTERS };

	memcpy(&rule, &registers, sizeof(registers));
	return rule;
}

static inline struct register_rule register_rule_unpack(const struct unwind_rule *rule)
{
	struct register_rule registers;

	memcpy(&registers, rule, sizeof(registers));
	return registers;
}
