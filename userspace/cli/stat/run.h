/* One run of mixprof stat: the command, its counters, and for a managed target its runtime's
 * events. */
#pragma once

#include "cli/sampling.h"
#include "cli/stat/layout.h"

#include "sampler/counting.h"

struct stat_request {
	struct sampling sampling;
	struct counter_list events;
	struct stat_layout layout;
	VECTOR(const char *) cgroups;
	enum row_kind rows;
	bool skips_children;
	bool skips_scaling;
	uint64_t interval;       /* in milliseconds, or 0 */
	uint64_t interval_count; /* or 0 for no limit */
};

/* Prints any intervals, adds the totals to `result`, and gives the command's exit status. */
struct error *stat_run(const struct stat_request *request, struct stat_result *result, int *status);
