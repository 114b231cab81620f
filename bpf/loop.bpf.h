/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * bpf_loop() calls a function for each turn. With the kernel's defences against speculation, the
 * return alone can cost more than the turn. So a hot loop repeats in place while it may.
 */
#pragma once

#include "bpf/abi/sampler.h"

/*
 * True until the program has used up the kernel's budget for loops. Before Linux 6.9 the loader
 * replaces the instruction, and it is always false.
 */
static __always_inline bool may_repeat(void)
{
	__u64 may;

	/* may_goto +1, which clang cannot assemble before version 19. */
	__asm__ volatile("%0 = 0; .byte %1, 0; .short 1; .long 0; %0 = 1"
			 : "=r"(may)
			 : "i"(SAMPLER_MAY_GOTO));
	return may;
}
