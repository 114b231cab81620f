/* Where an architecture's DWARF registers sit in PERF_SAMPLE_REGS_USER. */
#pragma once

#include "common/macros.h"

struct perf_registers {
	const uint8_t *bits; /* by DWARF number: the register's bit in `sample_regs_user` */
	unsigned int count;
	unsigned int stack_pointer; /* DWARF numbers */
	unsigned int pc;
};

extern const struct perf_registers perf_registers_x86_64;
extern const struct perf_registers perf_registers_arm64;
