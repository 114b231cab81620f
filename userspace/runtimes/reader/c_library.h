/* Finds where a process's C library, glibc or musl, keeps what belongs to each thread. */
#pragma once

#include "common/arch.h"
#include "target/memory.h"

#define GLIBC_THREAD_VECTOR (ARCH_HOST == ARCH_ARM64 ? 0 : 8)

/* Offsets are from the thread pointer. */
struct c_library {
	bool is_musl;
	/* musl: of the pointer to the values of all keys. glibc: of the pointers to their blocks.
	 */
	int64_t key_table;
	/* Of the pointer to the dynamic thread vector, which has each module's thread-locals. */
	int64_t thread_vector;
};

struct target_error *c_library_find(struct memory *memory, struct c_library *out);
