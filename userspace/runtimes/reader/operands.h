/* Decodes as much of a machine instruction as tells which variables it uses. */
#pragma once

#include "common/macros.h"

/* Registers go by their numbers in instructions, and these follow. */
enum {
	OPERAND_NONE = 32,
	OPERAND_THREAD_POINTER,
	OPERAND_REGISTERS,
};

/* Each but the first and last acts on the sum of an instruction's registers and its number. */
enum operand_use {
	USE_NONE,     /* `out` becomes unknown */
	USE_CONSTANT, /* out = sum, which is only part of an address */
	USE_ADDRESS,  /* out = sum */
	USE_LOAD,     /* out = the word at sum */
	USE_ACCESS,   /* reads or writes at sum in another way, and `out` becomes unknown */
	USE_CALL,     /* with the first register as its argument, and `out` as its result */
};

struct operands {
	enum operand_use use;
	uint8_t size; /* of the instruction */
	uint8_t out;
	uint8_t registers[3];
	uint64_t number;
};

#define NO_OPERANDS                                                                                \
	((struct operands){ .out = OPERAND_NONE,                                                   \
			    .registers = { OPERAND_NONE, OPERAND_NONE, OPERAND_NONE } })

/* Of the instruction at `address`, for this build's architecture. False if there is none. */
bool operands_decode(const uint8_t *code, size_t size, uint64_t address, struct operands *out);
