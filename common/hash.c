#include "common/hash.h"

#include <sys/random.h>

#include "common/clock.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t hash_seeds[2];

/* The priority puts this ahead of the constructors of a program that links the library. */
__attribute__((constructor(101))) static void choose_seeds(void)
{
	if (getrandom(hash_seeds, sizeof(hash_seeds), GRND_NONBLOCK) == sizeof(hash_seeds))
		return;
	hash_seeds[0] = hash_unseeded(clock_now(), (uintptr_t)hash_seeds);
	hash_seeds[1] = hash_unseeded(hash_seeds[0], clock_read(CLOCK_REALTIME));
}

uint64_t hash_bytes(const void *data, size_t size)
{
	return XXH3_64bits_withSeed(data, size, hash_seeds[0]);
}
