#pragma once

#include <stdint.h>

static inline __attribute__((always_inline)) void execute_instructions(uint64_t count)
{
	uint64_t turns = count / 2;

	__asm__ volatile(".p2align 6; 1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
}

static inline __attribute__((always_inline)) void call_kernel(long number)
{
	__asm__ volatile("syscall" : "+a"(number) : : "rcx", "r11", "memory");
}
