/*
 * Whole waits, for each entry of a profile. Only the last piece of a wait says how it ended, so all
 * of it counts for that piece's entry. A zeroed struct is empty.
 */
#pragma once

#include "common/error.h"
#include "common/hash_map.h"
#include "stream/event.h"

struct wait_totals {
	uint64_t count;
	uint64_t time;
	uint64_t longest;
	int tid; /* of one of the threads that waited */
	bool has_several_threads;
};

typedef VECTOR(struct wait_totals) wait_totals_vector;

struct waits {
	wait_totals_vector ended; /* by entry, as far as any has a wait */
	struct hash_map latest;   /* by tid: the wait that a further piece may continue */
};

void waits_deinit(struct waits *waits);
/* Takes a sample of off-CPU time. */
struct error *waits_add(struct waits *waits, const struct event *event, uint32_t entry);
/* Fills an empty vector with the totals of `count` entries. */
struct error *waits_by_entry(const struct waits *waits, size_t count, wait_totals_vector *out);

void wait_totals_add(struct wait_totals *sum, const struct wait_totals *more);
