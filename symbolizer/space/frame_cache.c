#include "symbolizer/space/frame_cache.h"

#include <stdlib.h>
#include <sys/mman.h>

#define HUGE_PAGE_SIZE (2 << 20)
#define FIRST_SET_COUNT 1024
#define SET_SIZE (FRAME_CACHE_WAYS * sizeof(struct cached_frame))

/* Starts again, empty. calloc() leaves pages untouched, which aligned_alloc() could not. */
static bool resize(struct frame_cache *cache, size_t set_count)
{
	size_t size = set_count * SET_SIZE;
	size_t alignment = size < HUGE_PAGE_SIZE ? SET_SIZE : HUGE_PAGE_SIZE;
	void *memory = calloc(size + alignment, 1);

	cache->conflicts = 0;
	if (!memory)
		return false;
	free(cache->memory);
	cache->memory = memory;
	cache->frames = (void *)align_up((uintptr_t)memory, alignment);
	/* Lookups land all over it, so with small pages most of them would miss the TLB. */
	if (alignment == HUGE_PAGE_SIZE)
		madvise(cache->frames, size, MADV_HUGEPAGE);
	cache->set_count = set_count;
	return true;
}

bool frame_cache_init(struct frame_cache *cache, size_t capacity)
{
	*cache = (struct frame_cache){ .max_set_count = capacity / FRAME_CACHE_WAYS };
	return resize(cache, FIRST_SET_COUNT);
}

void frame_cache_deinit(struct frame_cache *cache)
{
	free(cache->memory);
}

void frame_cache_add(struct frame_cache *cache, int pid, const struct cached_frame *frame)
{
	if (cache->conflicts > 2 * cache->set_count && cache->set_count < cache->max_set_count)
		resize(cache, 2 * cache->set_count);

	struct cached_frame *set = frame_cache_set(cache, pid, frame->frame.address);

	if (set[0].frame.address != frame->frame.address || set[0].stamp > frame->stamp) {
		cache->conflicts += set[1].stamp && set[1].frame.address != frame->frame.address;
		set[1] = set[0];
	}
	set[0] = *frame;
}
