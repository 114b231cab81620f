/*
 * Remembers resolved frames. It is two-way associative, and grows while frames that are still good
 * push each other out, so its size follows the number of distinct addresses up to a cap.
 */
#pragma once

#include "common/hash.h"
#include "symbolizer/code.h"

#define FRAME_CACHE_WAYS 2

/* One cache line. The fields before the frame say what must still hold for it to be right. */
struct cached_frame {
	uint64_t stamp; /* the process's epoch if the frame is named, else its generation */
	uint32_t module_version;
	bool is_defined; /* so `module_version` is of the module's defined symbols */
	struct frame frame;
};

struct frame_cache {
	void *memory;
	struct cached_frame *frames;
	size_t set_count;
	size_t max_set_count;
	size_t conflicts;
};

/* `capacity` is a power of two. False if memory ran out. */
bool frame_cache_init(struct frame_cache *cache, size_t capacity);
void frame_cache_deinit(struct frame_cache *cache);
void frame_cache_add(struct frame_cache *cache, int pid, const struct cached_frame *frame);

/* The FRAME_CACHE_WAYS entries that might hold an address. */
static inline struct cached_frame *frame_cache_set(const struct frame_cache *cache, int pid,
						   uint64_t address)
{
	uint64_t hash = hash_combine((uint64_t)pid << 40, address);

	return &cache->frames[(hash & (cache->set_count - 1)) * FRAME_CACHE_WAYS];
}
