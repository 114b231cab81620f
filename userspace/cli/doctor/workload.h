/* Work with a known split of instructions, cycles and cache misses. */
#pragma once

#include "common/macros.h"

enum workload_part {
	PART_LONG,      /* a loop three times as long as the next */
	PART_SHORT,     /* a loop with a given number of instructions */
	PART_CHASE,     /* WORKLOAD_MISSES loads, each of which misses the cache */
	PART_NEAR_CALL, /* two system calls that take turns, each from a caller of its own */
	PART_NEAR_CALLER,
	PART_FAR_CALL,
	PART_FAR_CALLER,
	PART_COUNT,
};

#define WORKLOAD_MISSES UINT64_C(1000000)

/* A number of instructions for which the two loops take about `duration` together. */
uint64_t workload_calibrate(uint64_t duration);
enum workload_kind {
	WORKLOAD_LOOPS,
	WORKLOAD_CHASE, /* after the loops */
	WORKLOAD_SYSTEM_CALLS,
};

/* False if there was no memory for the chase. */
bool workload_run(uint64_t instructions, enum workload_kind kind);
/* The part whose code holds `address`, in this process or a fork of it. Else PART_COUNT. */
enum workload_part workload_part_at(uint64_t address);
