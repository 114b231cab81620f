/* All that the unwinder knows about a processor. Registers go by their DWARF numbers. */
#pragma once

#include "bpf/abi/unwind_rule.h"
#include "common/arch.h"
#include "common/macros.h"

#define DWARF_REGISTERS 33
#define NO_REGISTER 0xff

enum effect_kind {
	EFFECT_CLOBBER,  /* subject = something unknown */
	EFFECT_NUMBER,   /* subject = offset */
	EFFECT_MOVE,     /* subject = base + offset */
	EFFECT_ADD,      /* subject = base + the register numbered `offset` */
	EFFECT_SUBTRACT, /* subject = base - the register numbered `offset` */
	EFFECT_LOAD,     /* subject = the word at base + offset */
	EFFECT_STORE,    /* the word at base + offset = subject */
};

struct effect {
	uint8_t kind;
	uint8_t subject;
	uint8_t base;
	int32_t offset;
};

enum control {
	CONTROL_NEXT,
	CONTROL_BRANCH,        /* to the target or the next instruction */
	CONTROL_JUMP,          /* to the target */
	CONTROL_JUMP_AWAY,     /* through a fixed pointer, so to another function */
	CONTROL_JUMP_COMPUTED, /* a switch or a tail call */
	CONTROL_CALL,          /* the target is 0 if it is not known */
	CONTROL_RETURN,
	CONTROL_TRAP,
};

/* As much of an instruction as matters to a stack frame. Effects apply in order. */
struct instruction {
	int32_t target; /* from the instruction's first byte */
	uint8_t size;
	uint8_t control;
	bool is_padding;
	uint8_t effect_count;
	struct effect effects[4];
};

static inline void instruction_add(struct instruction *instruction, enum effect_kind kind,
				   uint8_t subject, uint8_t base, int32_t offset)
{
	if (subject != NO_REGISTER && instruction->effect_count < ARRAY_SIZE(instruction->effects))
		instruction->effects[instruction->effect_count++] =
			(struct effect){ kind, subject, base, offset };
}

struct architecture {
	uint16_t elf_machine;
	uint8_t sp;
	uint8_t fp;
	uint8_t link; /* NO_REGISTER where a call pushes its return address */
	uint8_t pc;
	uint8_t result; /* of a system call */
	uint8_t instruction_alignment;
	/* The widths that user addresses may have, widest first, ending in 0. */
	uint8_t address_bits[5];

	/* The code that a signal handler returns to, and the rule for it. */
	const uint8_t *signal_return;
	size_t signal_return_size;
	struct unwind_rule signal_rule;

	/* How a stub that is one jump starts, where instructions vary in size. Else NULL. */
	const char *stub_opcode;
	/* How a function that keeps a frame pointer starts, if in only one way. Else NULL. */
	const char *record_prologue;

	/* False if the bytes are no instruction. NULL if this build has no decoder. */
	bool (*decode)(const uint8_t *code, size_t size, struct instruction *out);
	/* Whether `code` ends in a system call that starts a thread on a new stack. */
	bool (*ends_in_clone)(const uint8_t *code, size_t size);
	/* Whether `code` is glibc's __start_context(). NULL where its CFI says enough. */
	bool (*starts_context)(const uint8_t *code, size_t size);
	/* Where in `code` a fiber of Boost.Context would return to, or NULL. */
	const uint8_t *(*find_fiber_end)(const uint8_t *code, size_t size);
	/* The size of the code that starts a PLT and is reached only from its entries. */
	size_t (*plt_header_size)(const uint8_t *code, size_t size);
};

extern const struct architecture x86_64_architecture;
extern const struct architecture arm64_architecture;

/* NULL for an architecture that cannot be unwound. */
static inline const struct architecture *architecture_for(enum arch arch)
{
	if (arch == ARCH_X86_64)
		return &x86_64_architecture;
	return arch == ARCH_ARM64 ? &arm64_architecture : NULL;
}

/* How far a call moves the stack pointer. */
static inline int architecture_call_size(const struct architecture *architecture)
{
	return architecture->link == NO_REGISTER ? 8 : 0;
}
