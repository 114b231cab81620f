#include "events/registers.h"

/* rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15, rip. */
static const uint8_t bits[] = { 0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8 };

const struct perf_registers perf_registers_x86_64 = {
	.bits = bits,
	.count = ARRAY_SIZE(bits),
	.stack_pointer = 7,
	.pc = 16,
};
