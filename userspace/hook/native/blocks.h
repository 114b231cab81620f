/*
 * The addresses of the sampled allocations that have not been freed, so that only their frees are
 * reported. It takes no lock and allocates nothing.
 */
#pragma once

#include <stdatomic.h>

#include "common/macros.h"

#define BLOCK_BUCKET_BITS 16

/* How many addresses each bucket holds. It is small enough to stay in the CPU's cache. */
extern _Atomic uint8_t block_counts[1 << BLOCK_BUCKET_BITS];

static inline size_t block_bucket(const void *address)
{
	return (uintptr_t)address * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BLOCK_BUCKET_BITS);
}

/* The quick answer for most frees. */
static inline bool blocks_may_hold(const void *address)
{
	return atomic_load_explicit(&block_counts[block_bucket(address)], memory_order_relaxed);
}

void blocks_add(const void *address);
/* Once its bucket has overflowed, also true for an address that was never added. */
bool blocks_remove(const void *address);
