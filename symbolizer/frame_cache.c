#include "symbolizer/frame_cache.h"

#include <stdlib.h>

#define FIRST_SET_COUNT 1024
#define SET_SIZE (FRAME_CACHE_WAYS * sizeof(struct cached_frame))

/* Starts again, empty. calloc() leaves pages untouched, which aligned_alloc() could not. */
static bool resize(struct frame_cache *cache, size_t set_count)
{
	void *memory = calloc(set_count + 1, SET_SIZE);

	cache->conflicts = 0;
	if (!memory)
		return false;
	free(cache->memory);
	cache->memory = memory;
	cache->frames = (void *)align_up((uintptr_t)memory, SET_SIZE);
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
