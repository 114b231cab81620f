/* What a counter means, and the ratios between counters that perf stat would give. */
#pragma once

#include "stream/event.h"

enum counter_role {
	ROLE_OTHER,
	ROLE_CYCLES,
	ROLE_INSTRUCTIONS,
	ROLE_CACHE_REFERENCES,
	ROLE_CACHE_MISSES,
	ROLE_BRANCHES,
	ROLE_BRANCH_MISSES,
	ROLE_OTHER_MISSES,
	ROLE_TIME, /* periods are nanoseconds */
	ROLE_DUMMY,
};

enum counter_role counter_role(const struct counter_info *counter);

/* scale * value[numerator] / value[denominator] */
struct ratio {
	const char *key;   /* "ipc", "mpki" or "miss_percent" */
	const char *label; /* to follow the number: "% of branches" */
	uint32_t numerator;
	uint32_t denominator;
	double scale;
	bool is_per_instruction; /* IPC or MPKI, which reports also give for each function */
};

#define MAX_RATIOS (2 * MAX_COUNTERS)

/* Lists the ratios that counters with these roles allow, and returns how many. */
size_t counter_ratios(const enum counter_role *roles, size_t count, struct ratio out[MAX_RATIOS]);

/* Negative if the denominator is 0. */
static inline double ratio_value(const struct ratio *ratio, uint64_t numerator,
				 uint64_t denominator)
{
	return denominator ? ratio->scale * (double)numerator / (double)denominator : -1;
}
