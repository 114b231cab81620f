/* The reading end of a perf event's mmap ring. One thread reads it at a time. */
#pragma once

#include <linux/perf_event.h>
#include <string.h>

#include "common/error.h"

enum ring_content {
	RING_SIDE_BAND,
	RING_KERNEL_SAMPLES,
	RING_BPF_SAMPLES,
};

struct ring {
	int fd; /* -1 when closed */
	enum ring_content content;
	struct perf_event_mmap_page *control;
	const uint8_t *data;
	uint64_t size;
};

/* Takes `fd`, even on failure. `size` is a power of two, and at least a page. */
struct error *ring_init(struct ring *ring, int fd, enum ring_content content, uint64_t size);
void ring_deinit(struct ring *ring);

/* Positions only grow. The records from the tail up to the head are whole and will not change. */
static inline uint64_t ring_head(const struct ring *ring)
{
	return __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
}

static inline uint64_t ring_tail(const struct ring *ring)
{
	return __atomic_load_n(&ring->control->data_tail, __ATOMIC_RELAXED);
}

/* Gives the kernel back all that lies before `position`. */
static inline void ring_release(struct ring *ring, uint64_t position)
{
	__atomic_store_n(&ring->control->data_tail, position, __ATOMIC_RELEASE);
}

/* Copies bytes out, across the wrap-around if they straddle it. */
static inline void ring_copy(const struct ring *ring, uint64_t position, void *out, size_t size)
{
	size_t offset = position & (ring->size - 1);
	size_t first = ring->size - offset;

	assert(size <= ring->size);
	if (size <= first) {
		memcpy(out, ring->data + offset, size);
		return;
	}
	memcpy(out, ring->data + offset, first);
	memcpy((uint8_t *)out + first, ring->data, size - first);
}
