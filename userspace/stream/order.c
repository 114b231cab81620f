#include "stream/order.h"

#include <string.h>

#define DIGIT_BITS 9
#define DIGITS (1 << DIGIT_BITS)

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

/* One stable counting pass over the DIGIT_BITS bits of each time, less `base`, from `shift` up. */
static void sort_by_digit(struct order_queue *queue, uint64_t base, unsigned int shift)
{
	order_item_vector from = queue->items;
	struct order_item *to = queue->spare.items;
	size_t places[DIGITS] = {};

	vector_for_each(item, &from)
		places[((item->time - base) >> shift) % DIGITS]++;
	for (size_t digit = 0, total = 0; digit < DIGITS; digit++) {
		total += places[digit];
		places[digit] = total - places[digit];
	}
	vector_for_each(item, &from)
		to[places[((item->time - base) >> shift) % DIGITS]++] = *item;
	queue->items = queue->spare;
	queue->items.count = from.count;
	queue->spare = from;
}

/* A radix sort, whose cost does not grow with the number of CPUs as a merge's does. */
static void sort(struct order_queue *queue)
{
	uint64_t earliest = UINT64_MAX;
	uint64_t latest = 0;
	bool is_sorted = true;

	vector_for_each(item, &queue->items) {
		is_sorted &= item->time >= latest;
		earliest = min_u64(earliest, item->time);
		latest = max_u64(latest, item->time);
	}
	for (unsigned int shift = 0; !is_sorted && shift < 64 && (latest - earliest) >> shift;
	     shift += DIGIT_BITS)
		sort_by_digit(queue, earliest, shift);
}

size_t order_queue_release(struct order_queue *queue, uint64_t time,
			   const struct order_item **items)
{
	drop_released(queue);
	sort(queue);
	while (queue->released < queue->items.count &&
	       queue->items.items[queue->released].time <= time)
		queue->released++;
	*items = queue->items.items;
	return queue->released;
}
