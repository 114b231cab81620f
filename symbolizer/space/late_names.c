#include "symbolizer/space/late_names.h"

#define RANGES_PER_STEP 4096
#define MAX_SETTLED (1u << 20)

void late_names_deinit(struct late_names *names)
{
	range_map_clear(&names->waiting);
	range_map_clear(&names->settled);
}

bool late_names_is_settled(const struct late_names *names, uint64_t offset)
{
	return range_map_find(&names->settled, offset);
}

void late_names_wait(struct late_names *names, uint64_t offset)
{
	if (range_map_find(&names->waiting, offset))
		return;
	/* The more ranges there are, the wider new ones get. The cost is a few needless names. */
	size_t steps = min_u64(range_map_count(&names->waiting) / RANGES_PER_STEP, 7);
	uint64_t mask = (UINT64_C(1) << 8 * steps) - 1;

	range_map_assign(&names->waiting, offset & ~mask, (offset | mask) + 1, NULL);
}

bool late_names_find_gap(const struct late_names *names, uint64_t *start, uint64_t *end)
{
	for (uint64_t next = *start; next < *end;) {
		const struct range *settled = range_map_first(&names->settled, next, *end);
		uint64_t gap_end = settled ? settled->start : *end;

		if (range_map_first(&names->waiting, next, gap_end)) {
			*start = next;
			*end = gap_end;
			return true;
		}
		next = settled ? settled->end : *end;
	}
	return false;
}

bool late_names_settle(struct late_names *names, uint64_t start, uint64_t end)
{
	if (range_map_count(&names->settled) < MAX_SETTLED &&
	    range_map_assign(&names->settled, start, end, NULL))
		return true;
	/* Unable to keep claims apart, we make no more. */
	late_names_deinit(names);
	range_map_assign(&names->settled, 0, UINT64_MAX, NULL);
	return false;
}
