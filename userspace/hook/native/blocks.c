#include "hook/native/blocks.h"

#define BUCKET_SIZE 8
#define OVERFLOWED 0x80

_Atomic uint8_t block_counts[1 << BLOCK_BUCKET_BITS];
/* Only the pages that are written take memory. */
static const void *_Atomic buckets[1 << BLOCK_BUCKET_BITS][BUCKET_SIZE];

static bool replace(size_t bucket, const void *old, const void *new)
{
	for (size_t i = 0; i < BUCKET_SIZE; i++) {
		const void *expected = old;

		if (buckets[bucket][i] == old &&
		    atomic_compare_exchange_strong(&buckets[bucket][i], &expected, new))
			return true;
	}
	return false;
}

void blocks_add(const void *address)
{
	size_t bucket = block_bucket(address);

	if (replace(bucket, NULL, address))
		block_counts[bucket]++;
	else
		block_counts[bucket] |= OVERFLOWED;
}

bool blocks_remove(const void *address)
{
	size_t bucket = block_bucket(address);

	if (!address)
		return false;
	if (!replace(bucket, address, NULL))
		return block_counts[bucket] & OVERFLOWED;
	block_counts[bucket]--;
	return true;
}
