/*
 * Keeps the agent within its caps. Near the cap on memory it frees tables that can be read again,
 * and then JIT names that no sample has needed. Past the cap on CPU, or after losing samples, it
 * halves the sampling rate, which doubles each sample's weight. It undoes what it can when there is
 * room, and reports each step.
 */
#pragma once

#include "agent/metrics/metrics.h"
#include "session/session.h"

struct budget_options {
	uint64_t max_memory; /* resident */
	double max_cpu;      /* in CPUs */
	uint64_t cpu_window; /* over which that is averaged */
};

struct budget {
	struct budget_options options;
	struct session *session;
	struct metrics *metrics;
	struct sink *sink; /* takes the notices */

	uint64_t next_memory_check;
	uint64_t next_eviction;
	size_t table_memory;
	unsigned int checks_over_memory;
	bool is_memory_tight;

	uint64_t window_time;
	uint64_t window_cpu_time;
	unsigned int windows_over_cpu;
	uint64_t lost_samples;
	uint32_t divisor;
	const char *slow_down_aim;
	char slow_down_notice[160]; /* empty at the full rate */
};

/* All pointers are borrowed. */
void budget_init(struct budget *budget, const struct budget_options *options,
		 struct metrics *metrics, struct sink *sink);
/* Applies the limits, as they are by now, to a session that takes the place of any other. */
void budget_govern(struct budget *budget, struct session *session);
/*
 * Call between rounds, with the stream's time. Sets `is_newly_tight` when the caller should free
 * what it can too. Fails if memory stays over its cap with nothing left to free.
 */
struct error *budget_check(struct budget *budget, uint64_t time, bool *is_newly_tight);
