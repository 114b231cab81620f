/* Writes the walkers that the BPF program runs. One thread uses a store. */
#pragma once

#include "bpf/abi/walker.h"
#include "common/macros.h"

/* Zero it, then set `table`. */
struct walker_store {
	struct walker_table *table;
	uint32_t last_serial;
	uint32_t users[WALKER_PROGRAMS];
};

/*
 * Has the samples of a pid or an executable carry what `operations` emit. Returns the serial that
 * those samples have, or 0 if there is no room. The key must not have a walker yet.
 */
uint32_t walker_store_add(struct walker_store *store, uint32_t key,
			  const struct walker_operation operations[WALKER_OPERATIONS],
			  const uint64_t parameters[WALKER_PARAMETERS], uint64_t bias);
void walker_store_remove(struct walker_store *store, uint32_t key);
