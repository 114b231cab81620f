#include "runtimes/event_queue.h"

#include <stdlib.h>
#include <string.h>

/* Lays out one allocation: first with no base, to measure it, and then to fill it. */
struct packer {
	char *base;
	size_t size;
};

static void *pack(struct packer *packer, const void *data, size_t size)
{
	size_t offset = packer->size;

	if (!data)
		return NULL;
	packer->size += align_up(size, sizeof(void *));
	return packer->base ? memcpy(packer->base + offset, data, size) : NULL;
}

static const char *pack_string(struct packer *packer, const char *text)
{
	return pack(packer, text, text ? strlen(text) + 1 : 0);
}

static struct event pack_event(struct packer *packer, struct event event)
{
	packer->size = sizeof(struct queued_event);
	if (event.kind == EVENT_CODE_LOAD) {
		assert(!event.code.lines && !event.code.unwind_data);
		event.code.name = pack_string(packer, event.code.name);
		event.code.variant = pack_string(packer, event.code.variant);
		event.code.bytes = pack(packer, event.code.bytes, event.code.size);
	} else if (event.kind == EVENT_RUNTIME) {
		event.runtime.name = pack_string(packer, event.runtime.name);
		event.runtime.detail =
			pack(packer, event.runtime.detail, event.runtime.detail_size);
	} else if (event.kind == EVENT_SAMPLE) {
		struct sample *sample = &event.sample;

		sample->addresses =
			pack(packer, sample->addresses, sample->depth * sizeof(uint64_t));
		sample->group_periods =
			pack(packer, sample->group_periods, sample->group_size * sizeof(uint64_t));
		sample->labels.bytes = pack(packer, sample->labels.bytes, sample->labels.size);
	}
	return event;
}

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
	struct packer packer = {};

	pack_event(&packer, *event);
	if (!vector_reserve(&queue->heap, queue->heap.count + 1))
		return false;

	struct queued_event *queued = malloc(packer.size);

	if (!queued)
		return false;
	packer.base = (char *)queued;
	queued->event = pack_event(&packer, *event);
	queued->sequence = queue->pushed++;
	queued->size = packer.size;
	queue->bytes += packer.size;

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
