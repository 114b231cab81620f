/* One side of a comparison: its runs, and their profiles. */
#pragma once

#include "cli/report/sources.h"
#include "profile/view/difference.h"

#define MAX_RUNS 1000

/* A zeroed side is empty. */
struct side {
	char *const *operands; /* borrowed */
	size_t operand_count;
	struct time_span window;
	bool borrows_window; /* from the other side */
	struct buffer title;
	name_vector paths; /* one for each run, like the next two */
	VECTOR(struct profile *) profiles;
	VECTOR(struct view) views;
	struct intern_table thread_names; /* of both sides */
	struct profile *merged;           /* or NULL */
	struct view merged_view;
};

void side_deinit(struct side *side);
/*
 * Finds the runs. An operand is one, except for a plain folder, where each file is. An agent's
 * files are parts of one run.
 */
struct error *side_find_runs(struct side *side);
struct error *side_load(struct side *side, struct report_request *request);
/* Takes the first frames of folded stacks for threads, if another run has such a thread. */
struct error *sides_match_threads(struct side sides[SIDE_COUNT]);
/* Leaves each run's view with one column, for the first event that all runs have. */
struct error *sides_match_events(struct side sides[SIDE_COUNT]);
/* After that, a view of all the side's runs together. It reads several runs a second time. */
struct error *side_merge(struct side *side, struct report_request *request,
			 const struct view **out);
