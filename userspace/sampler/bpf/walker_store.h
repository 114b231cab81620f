/* Writes the walkers that the BPF program runs. Any thread may use a store. */
#pragma once

#include "bpf/abi/walker.h"
#include "common/macros.h"
#include "common/thread.h"

/* Zero it, then set `table`. */
struct walker_store {
	struct walker_table *table;
	pthread_mutex_t lock; /* for writing the table, and for the rest */
	uint32_t last_serial;
	uint32_t users[WALKER_PROGRAMS];
	uint8_t holders[WALKER_BUCKETS][WALKER_WAYS];
};

/*
 * Has the samples of a pid or an executable carry what `operations` emit. Returns the serial that
 * those samples have, or 0 if there is no room or the key has another walker. Several shards may
 * add the same one, and it stays until each has removed it.
 */
uint32_t walker_store_add(struct walker_store *store, uint32_t key,
			  const struct walker_operation operations[WALKER_OPERATIONS],
			  const uint64_t parameters[WALKER_PARAMETERS], uint64_t bias);
void walker_store_remove(struct walker_store *store, uint32_t key);
