/* Instructions as text, from Capstone, which is loaded here. */
#pragma once

#include "common/arch.h"
#include "common/error.h"

struct disassembler;

struct instruction {
	uint32_t size;
	uint64_t target; /* of a direct call or jump, or 0 */
	char text[200];
};

/* x86 gets AT&T's syntax, as in perf, unless `prefers_intel`. */
struct error *disassembler_create(enum arch arch, bool prefers_intel, struct disassembler **out);
void disassembler_destroy(struct disassembler *disassembler);
DEFINE_OWNED(disassembler)

/* Takes at least one byte. Those that are no instruction that it knows are shown as data. */
struct instruction disassemble(struct disassembler *disassembler, const uint8_t *code, size_t size,
			       uint64_t address);
