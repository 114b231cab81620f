/* Each process's or thread's part of a column, by whose code ran and by what the thread did. */
#pragma once

#include "profile/origin/origins.h"

struct breakdown_row {
	const struct process_origin *process;
	int tid;              /* -1 in a row of a process */
	uint32_t thread_name; /* of one of its entries */
	uint64_t weight;
	uint64_t origins[ORIGIN_COUNT]; /* of the part in which it ran */
	uint64_t states[STATE_COUNT];
};

typedef VECTOR(struct breakdown_row) breakdown_vector;

/*
 * Fills an empty vector. Rows are in falling order of the weight that was not idle. To tell threads
 * apart, the profile must have DETAIL_THREAD.
 */
struct error *breakdown(const struct origins *origins, const struct column *column, bool by_thread,
			breakdown_vector *rows);
void breakdown_row_add(struct breakdown_row *sum, const struct breakdown_row *more);
