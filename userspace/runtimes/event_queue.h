/* Copies of what adapters emit, earliest first, then as pushed. A zeroed queue is empty. */
#pragma once

#include "common/vector.h"
#include "stream/event.h"

struct queued_event {
	struct event event;
	uint64_t sequence;
	size_t size; /* with what the event points at, which follows */
};

struct event_queue {
	VECTOR(struct queued_event *) heap;
	uint64_t pushed;
	size_t bytes;
};

void event_queue_deinit(struct event_queue *queue);
/* False if memory ran out. */
bool event_queue_push(struct event_queue *queue, const struct event *event);
/* Removes the first event, which the caller frees. The queue is not empty. */
struct queued_event *event_queue_pop(struct event_queue *queue);

/* The time of the first event, or UINT64_MAX. */
static inline uint64_t event_queue_time(const struct event_queue *queue)
{
	return queue->heap.count ? queue->heap.items[0]->event.time : UINT64_MAX;
}
