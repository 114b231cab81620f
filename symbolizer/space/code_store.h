/* The state of code_table.h, which its packs of methods share. */
#pragma once

#include "common/log.h"
#include "common/range_map.h"

/* What the tables of all processes share. */
struct code_store {
	struct range_owner owner;
	const struct logger *logger;
	size_t memory;
	size_t budget;
	bool has_overflowed;
	/* The newest machine code, in case its process exits before the unwinder reads it. */
	uint8_t *ring;
	size_t ring_size;
	uint64_t ring_head;
};

/* It is empty if all but the owner of its ranges, which is the store's, is zero. */
struct code_table {
	struct range_map ranges; /* of methods, and of packs of them */
	size_t packed_count;     /* of the methods in packs */
	size_t recent_loads;     /* since methods were last packed */
};
