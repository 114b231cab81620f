#include "symbolizer/module/unnamed_sites.h"

#include <stdlib.h>

#define BLOCK_OFFSETS 512
#define MAX_RANGES (1u << 17) /* of each kind: 64 MB of sampled code, in 15 MB */

struct block {
	struct range_value shared;
	uint64_t bits[BLOCK_OFFSETS / 64];
};

static uint64_t *word_of(const struct range *range, uint64_t offset)
{
	return &container_of(range->value, struct block, shared)->bits[offset % BLOCK_OFFSETS / 64];
}

void unnamed_sites_deinit(struct unnamed_sites *sites)
{
	range_map_clear(&sites->waiting);
	range_map_clear(&sites->settled);
}

bool unnamed_sites_add(struct unnamed_sites *sites, uint64_t offset)
{
	uint64_t start = offset - offset % BLOCK_OFFSETS;

	if (range_map_find(&sites->settled, offset) ||
	    max_u64(range_map_count(&sites->waiting), range_map_count(&sites->settled)) >=
		    MAX_RANGES)
		return false;
	if (!range_map_find(&sites->waiting, offset) && start < start + BLOCK_OFFSETS) {
		struct block *block = calloc(1, sizeof(*block));

		if (block)
			range_map_assign(&sites->waiting, start, start + BLOCK_OFFSETS,
					 &block->shared);
	}
	const struct range *range = range_map_find(&sites->waiting, offset);

	if (range)
		*word_of(range, offset) |= UINT64_C(1) << offset % 64;
	return true;
}

uint64_t unnamed_sites_next(const struct unnamed_sites *sites, uint64_t start, uint64_t end)
{
	range_map_for_each(block, &sites->waiting, start, end) {
		for (uint64_t at = max_u64(start, block.start); at < block.end;
		     at = (at | 63) + 1) {
			uint64_t bits = *word_of(&block, at) >> at % 64;

			if (bits)
				return min_u64(at + __builtin_ctzll(bits), end);
		}
	}
	return end;
}

bool unnamed_sites_settle(struct unnamed_sites *sites, uint64_t *start, uint64_t *end)
{
	while (*start < *end) {
		const struct range *settled = range_map_first(&sites->settled, *start, *end);
		uint64_t gap_end = settled ? settled->start : *end;

		if (unnamed_sites_next(sites, *start, gap_end) < gap_end) {
			*end = gap_end;
			return range_map_assign(&sites->settled, *start, *end, NULL);
		}
		*start = settled ? settled->end : *end;
	}
	return false;
}
