/*
 * Hashes for in-memory tables. They are seeded at random when the program loads, so a target cannot
 * choose keys that collide. They differ from run to run: never store one, let its order show in an
 * output, or take it for the identity of its key.
 */
#pragma once

#include <string.h>

#include "common/macros.h"

/* Written once, before main(). */
extern uint64_t hash_seeds[2];

static inline uint64_t hash_fold(uint64_t a, uint64_t b)
{
	__uint128_t product = (__uint128_t)a * b;

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* The same in every run, so only for values that no target chooses, such as test data. */
static inline uint64_t hash_unseeded(uint64_t a, uint64_t b)
{
	return hash_fold(a ^ b ^ 0x2d358dccaa6c78a5, 0x9e3779b97f4a7c15);
}

/* The second round spreads regular keys evenly even under an unlucky seed. */
static inline uint64_t hash_combine(uint64_t a, uint64_t b)
{
	return hash_unseeded(0, hash_fold(a ^ hash_seeds[0], b ^ hash_seeds[1]));
}

uint64_t hash_bytes(const void *data, size_t size);
