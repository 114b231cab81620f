#include "stream/order.h"

#include <string.h>

void order_queue_deinit(struct order_queue *queue)
{
	vector_deinit(&queue->items);
	vector_deinit(&queue->spare);
	queue->released = 0;
}

static void drop_released(struct order_queue *queue)
{
	if (!queue->released)
		return;
	queue->items.count -= queue->released;
	memmove(queue->items.items, queue->items.items + queue->released,
		queue->items.count * sizeof(struct order_item));
	queue->released = 0;
}

bool order_queue_push(struct order_queue *queue, uint64_t time, const void *record)
{
	drop_released(queue);
	/* Reserving the sort's space here lets release never fail. */
	return vector_reserve(&queue->spare, queue->items.count + 1) &&
	       vector_push(&queue->items, (struct order_item){ time, record });
}

static size_t run_end(const order_item_vector *vector, size_t start)
{
	size_t end = min_u64(start + 1, vector->count);

	while (end < vector->count && vector->items[end - 1].time <= vector->items[end].time)
		end++;
	return end;
}

/* Merges neighbouring runs in pairs. */
static void merge_pass(const order_item_vector *from, order_item_vector *to)
{
	const struct order_item *items = from->items;

	for (to->count = 0; to->count < from->count;) {
		size_t left = to->count;
		size_t middle = run_end(from, left);
		size_t right = middle;
		size_t end = run_end(from, middle);

		while (to->count < end) {
			bool takes_left = right == end ||
					  (left < middle && items[left].time <= items[right].time);

			to->items[to->count++] = items[takes_left ? left++ : right++];
		}
	}
}

size_t order_queue_release(struct order_queue *queue, uint64_t time,
			   const struct order_item **items)
{
	drop_released(queue);
	while (run_end(&queue->items, 0) < queue->items.count) {
		order_item_vector unsorted = queue->items;

		merge_pass(&unsorted, &queue->spare);
		queue->items = queue->spare;
		queue->spare = unsorted;
	}
	while (queue->released < queue->items.count &&
	       queue->items.items[queue->released].time <= time)
		queue->released++;
	*items = queue->items.items;
	return queue->released;
}
