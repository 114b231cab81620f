#include "formats/perf/write/ranges.h"

#include <string.h>

/* The index of the first range that ends after `address`. */
static size_t search(const struct perf_ranges *ranges, uint64_t address)
{
	return partition_point(i, 0, ranges->ranges.count, ranges->ranges.items[i].end <= address);
}

static bool holds(const struct perf_ranges *ranges, size_t index, uint64_t address)
{
	return index < ranges->ranges.count && ranges->ranges.items[index].start <= address &&
	       address < ranges->ranges.items[index].end;
}

const struct perf_range *perf_ranges_find(const struct perf_ranges *ranges, uint64_t address)
{
	size_t index = search(ranges, address);

	return holds(ranges, index, address) ? &ranges->ranges.items[index] : NULL;
}

bool perf_ranges_insert(struct perf_ranges *ranges, uint64_t address, struct perf_range *range)
{
	if (!vector_reserve(&ranges->ranges, ranges->ranges.count + 2))
		return false;
	struct perf_range *items = ranges->ranges.items;
	size_t index = search(ranges, address);
	size_t next = index + holds(ranges, index, address);
	struct perf_range pieces[3];
	size_t count = 0;

	if (index > 0)
		range->start = max_u64(range->start, items[index - 1].end);
	if (next < ranges->ranges.count)
		range->end = min_u64(range->end, items[next].start);
	if (next > index && items[index].start < range->start) {
		pieces[count] = items[index];
		pieces[count++].end = range->start;
	}
	pieces[count++] = *range;
	if (next > index && items[index].end > range->end) {
		pieces[count] = items[index];
		pieces[count++].start = range->end;
	}
	memmove(items + index + count, items + next,
		(ranges->ranges.count - next) * sizeof(*items));
	memcpy(items + index, pieces, count * sizeof(*items));
	ranges->ranges.count += index + count - next;
	return true;
}
