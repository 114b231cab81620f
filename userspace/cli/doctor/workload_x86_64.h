#pragma once

#include <stdint.h>

static inline __attribute__((always_inline)) void execute_instructions(uint64_t count)
{
	uint64_t turns = count / 2;

	__asm__ volatile(".p2align 6; 1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
}
