#include "runtimes/event_queue.h"

#include <stdlib.h>

#include "stream/copy.h"

static bool precedes(const struct queued_event *a, const struct queued_event *b)
{
	return a->event.time != b->event.time ? a->event.time < b->event.time
					      : a->sequence < b->sequence;
}

void event_queue_deinit(struct event_queue *queue)
{
	vector_for_each(queued, &queue->heap)
		free(*queued);
	vector_deinit(&queue->heap);
	queue->bytes = 0;
}

bool event_queue_push(struct event_queue *queue, const struct event *event)
{
	size_t size = sizeof(struct queued_event) + event_payload_size(event);

	if (!vector_reserve(&queue->heap, queue->heap.count + 1))
		return false;

	struct queued_event *queued = malloc(size);

	if (!queued)
		return false;
	event_copy(&queued->event, queued + 1, event);
	queued->sequence = queue->pushed++;
	queued->size = size;
	queue->bytes += size;

	struct queued_event **heap = queue->heap.items;
	size_t hole = queue->heap.count++;

	for (; hole && precedes(queued, heap[(hole - 1) / 2]); hole = (hole - 1) / 2)
		heap[hole] = heap[(hole - 1) / 2];
	heap[hole] = queued;
	return true;
}

struct queued_event *event_queue_pop(struct event_queue *queue)
{
	assert(queue->heap.count);

	struct queued_event **heap = queue->heap.items;
	size_t count = --queue->heap.count;
	struct queued_event *first = heap[0];
	struct queued_event *last = heap[count];
	size_t hole = 0;

	for (size_t child; (child = 2 * hole + 1) < count; hole = child) {
		if (child + 1 < count && precedes(heap[child + 1], heap[child]))
			child++;
		if (!precedes(heap[child], last))
			break;
		heap[hole] = heap[child];
	}
	heap[hole] = last;
	queue->bytes -= first->size;
	if (!count)
		vector_deinit(&queue->heap);
	return first;
}
