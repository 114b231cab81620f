/* CPython copies one trampoline for every function. Each version of it has a size of its own. */
#pragma once

#include "common/macros.h"

/* The machine code of the trampoline that has `size` bytes, or NULL. */
static inline const void *python_x86_64_trampoline(uint64_t size)
{
#define ENDBR64 "\xf3\x0f\x1e\xfa"
	/* sub rsp, 8; call rcx; add rsp, 8; ret */
	static const char frameless[] = ENDBR64 "\x48\x83\xec\x08\xff\xd1\x48\x83\xc4\x08\xc3";
	/* push rbp; mov rbp, rsp; call rcx; pop rbp; ret */
	static const char framed[] = ENDBR64 "\x55\x48\x89\xe5\xff\xd1\x5d\xc3";

	/* Only a build with branch protection has the first instruction. */
	for (size_t skipped = 0; skipped < sizeof(ENDBR64); skipped += sizeof(ENDBR64) - 1) {
		if (size == sizeof(frameless) - 1 - skipped)
			return frameless + skipped;
		if (size == sizeof(framed) - 1 - skipped)
			return framed + skipped;
	}
	return NULL;
#undef ENDBR64
}
