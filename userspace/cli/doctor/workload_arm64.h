#pragma once

#include <stdint.h>

static inline __attribute__((always_inline)) void execute_instructions(uint64_t count)
{
	uint64_t turns = count / 2;

	__asm__ volatile(".p2align 6; 1: subs %0, %0, 1; b.ne 1b" : "+r"(turns) : : "cc");
}

static inline __attribute__((always_inline)) void call_kernel(long number)
{
	__asm__ volatile("mov x8, %0; svc 0" : : "r"(number) : "x0", "x8", "memory");
}
