/* One process's address space as the MMAP2 records so far describe it. A zeroed one is empty. */
#pragma once

#include "common/vector.h"

struct catalog_module;

struct perf_range {
	uint64_t start;
	uint64_t end;
	uint64_t bias;  /* an address minus its offset in the module */
	uint64_t owner; /* the caller's: what the range was made for */
	struct catalog_module *module;
};

struct perf_ranges {
	VECTOR(struct perf_range) ranges; /* sorted and disjoint */
};

/* The range that holds `address`, or NULL. It holds until the next insertion. */
const struct perf_range *perf_ranges_find(const struct perf_ranges *ranges, uint64_t address);
/*
 * Adds a range that holds `address`, cutting into the range that held it before. `range` is first
 * shortened so that it overlaps no other, or a JIT region would hide the methods inside it. False
 * if memory ran out.
 */
bool perf_ranges_insert(struct perf_ranges *ranges, uint64_t address, struct perf_range *range);
