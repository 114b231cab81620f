#include "runtimes/dotnet/heap.h"

#include <stdlib.h>
#include <unistd.h>

#define MAX_REGIONS 4096
#define MAX_RANGES (1 << 18)
#define ASSUMED_METHOD_SIZE (64 << 10)
#define METHOD_SPACING 128 /* a gap below this is a header and padding */
#define MAX_METHOD_SIZE (1 << 20)

void code_heap_deinit(struct code_heap *heap)
{
	vector_deinit(&heap->regions);
	range_map_clear(&heap->methods);
	free(heap->bytes);
}

bool code_heap_map(struct code_heap *heap, const struct mapping_info *mapping)
{
	struct heap_region new = { mapping->start, mapping->start + mapping->size,
				   mapping->offset - mapping->start };
	size_t kept = 0;

	/* The runtime commits a region a few pages at a time. */
	vector_for_each(old, &heap->regions) {
		if (old->bias == new.bias && old->start <= new.end &&new.start <= old->end) {
			new.start = min_u64(new.start, old->start);
			new.end = max_u64(new.end, old->end);
		} else if (old->end <= new.start || new.end <= old->start) {
			heap->regions.items[kept++] = *old;
		}
	}
	heap->regions.count = kept;
	return kept == MAX_REGIONS || vector_push(&heap->regions, new);
}

static const struct heap_region *find_region(const struct code_heap *heap,
					     const struct code_info *code)
{
	vector_for_each(region, &heap->regions) {
		if (region->start <= code->start && code->start + code->size <= region->end)
			return region;
	}
	return NULL;
}

const void *code_heap_read(struct code_heap *heap, int fd, const struct code_info *code)
{
	const struct heap_region *region = find_region(heap, code);

	if (!region || !code->size || code->size > MAX_METHOD_SIZE)
		return NULL;
	free(heap->bytes);
	heap->bytes = malloc(code->size);
	if (!heap->bytes || pread(fd, heap->bytes, code->size,
				  (off_t)(code->start + region->bias)) != (ssize_t)code->size)
		return NULL;
	/* The runtime clears what it frees. */
	return heap->bytes[0] ? heap->bytes : NULL;
}

bool code_heap_note_method(struct code_heap *heap, uint64_t start, uint64_t size)
{
	if (range_map_count(&heap->methods) >= MAX_RANGES ||
	    (!size && range_map_find(&heap->methods, start)))
		return true;
	size = min_u64(size ?: ASSUMED_METHOD_SIZE, UINT64_MAX - start);
	return range_map_assign(&heap->methods, start, start + size, NULL);
}

bool code_heap_find_stubs(const struct code_heap *heap, const struct heap_region *region,
			  uint64_t *start, uint64_t *end)
{
	while (*start < region->end && range_map_count(&heap->methods) < MAX_RANGES) {
		const struct range *method = range_map_first(&heap->methods, *start, region->end);

		*end = method ? method->start : region->end;
		if (*end >= *start + METHOD_SPACING)
			return true;
		*start = method ? method->end : region->end;
	}
	return false;
}
