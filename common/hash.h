/* Fast hashes for in-memory tables. They are not stable across versions and not cryptographic. */
#pragma once

#include <string.h>

#include "common/macros.h"

static inline uint64_t hash_combine(uint64_t seed, uint64_t value)
{
	__uint128_t product = (__uint128_t)(seed ^ value ^ 0x2d358dccaa6c78a5) * 0x9e3779b97f4a7c15;

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t hash_bytes(const void *data, size_t size)
{
	const uint8_t *bytes = data;
	uint64_t hash = hash_combine(0, size);
	uint64_t word;

	for (; size >= sizeof(word); bytes += sizeof(word), size -= sizeof(word)) {
		memcpy(&word, bytes, sizeof(word));
		hash = hash_combine(hash, word);
	}
	word = 0;
	if (size)
		memcpy(&word, bytes, size);
	return hash_combine(hash, word);
}
