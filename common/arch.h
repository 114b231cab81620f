/* The architectures whose stacks mixprof can unwind. Recordings of others still open. */
#pragma once

enum arch {
	ARCH_OTHER,
	ARCH_X86_64,
	ARCH_ARM64,
#if defined(__x86_64__)
	ARCH_HOST = ARCH_X86_64,
#elif defined(__aarch64__)
	ARCH_HOST = ARCH_ARM64,
#else
#error "mixprof builds for x86-64 and arm64"
#endif
};
