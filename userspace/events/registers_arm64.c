#include "events/registers.h"

/* x0 to x30, sp, pc: perf and DWARF agree. */
static const uint8_t bits[] = { 0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16,
				17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32 };

const struct perf_registers perf_registers_arm64 = {
	.bits = bits,
	.count = ARRAY_SIZE(bits),
	.stack_pointer = 31,
	.pc = 32,
};
