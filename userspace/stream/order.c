#include "stream/order.h"

#include <string.h>

#include "common/sort.h"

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

size_t order_queue_release(struct order_queue *queue, uint64_t time,
			   const struct order_item **items)
{
	drop_released(queue);
	/* Unlike a merge's, its cost does not grow with the number of CPUs. */
	sort_by_key(queue->items.items, queue->spare.items, queue->items.count, sizeof(**items));
	while (queue->released < queue->items.count &&
	       queue->items.items[queue->released].time <= time)
		queue->released++;
	*items = queue->items.items;
	return queue->released;
}
