#pragma once

#include <stdint.h>

static inline __attribute__((always_inline)) void execute_instructions(uint64_t count)
{
	uint64_t turns = count / 2;

	__asm__ volatile(".p2align 6; 1: subs %0, %0, 1; b.ne 1b" : "+r"(turns) : : "cc");
}
