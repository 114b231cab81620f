/*
 * Puts records from several CPUs in time order. Records with equal times keep the order in which
 * they were pushed. The work is linear in their number. A zeroed queue is empty.
 */
#pragma once

#include "common/vector.h"

struct order_item {
	uint64_t time;
	const void *record; /* the caller's, and never read here */
};

typedef VECTOR(struct order_item) order_item_vector;

struct order_queue {
	order_item_vector items;
	order_item_vector spare;
	size_t released; /* items at the front that the last release handed out */
};

void order_queue_deinit(struct order_queue *queue);
/* False if memory ran out. */
bool order_queue_push(struct order_queue *queue, uint64_t time, const void *record);
/* Removes the items up to and including `time`. They stay valid until the next call of either. */
size_t order_queue_release(struct order_queue *queue, uint64_t time,
			   const struct order_item **items);

static inline size_t order_queue_size(const struct order_queue *queue)
{
	return queue->items.count - queue->released;
}
