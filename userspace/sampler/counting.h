/* Perf events that only count, in rows: one for all, or one for each CPU, thread or cgroup. */
#pragma once

#include "events/counters.h"
#include "sampler/options.h"

enum row_kind {
	ROWS_MERGED,
	ROWS_BY_CPU,
	ROWS_BY_THREAD,
};

struct counting_options {
	const struct selection *selection;
	enum row_kind rows;
	bool skips_children;
	bool starts_paused;
};

struct count {
	uint64_t value;
	uint64_t time_enabled;
	uint64_t time_running;
};

struct count_row {
	int cpu; /* these two as the kind of row has them, or else -1 */
	int tid;
	char thread_name[32];
	struct count counts[MAX_COUNTERS]; /* since the start, and not scaled */
};

/* A zeroed one is empty. */
struct counting {
	VECTOR(struct count_row) rows;
	uint64_t unsupported; /* a bit for each counter that this machine lacks */

	VECTOR(struct counting_event {
		int fd;
		uint32_t row;
		uint32_t counter;
		bool is_leader;
		bool shares_time; /* with the other encodings of a thread's counter */
	})
	events;
};

/*
 * Relaxes the requests as the machine and the user's rights demand, and renames those that lose the
 * kernel. Sets a bit for each that the machine lacks, which counting_open() then leaves out.
 */
struct error *counting_prepare(struct counter_list *list, uint64_t *unsupported);
/* A command's events start at its exec, and others at once. Deinit it after a failure too. */
struct error *counting_open(struct counting *counting, const struct counter_list *list,
			    const struct counting_options *options);
void counting_deinit(struct counting *counting);

void counting_enable(const struct counting *counting, bool is_enabled);
/* Brings the rows up to date. */
void counting_read(struct counting *counting);
