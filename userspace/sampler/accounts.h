/* Keeps the counts that no ring record carries, and the weights of samples right. */
#pragma once

#include "sampler/event_set.h"
#include "stream/sink.h"

/* Zero it, and set `events`. */
struct accounts {
	const struct event_set *events;
	uint64_t selected; /* as reported so far */
	uint64_t lost;
	struct counter_totals totals[MAX_COUNTERS];
	uint64_t counted[MAX_COUNTERS]; /* before scaling */
	double scales[MAX_COUNTERS];    /* 0 unless the counter is being multiplexed */
	bool has_throttled_group;
	/* The divisor of the rate since `slowed_time`, and before it. 0 is 1. */
	uint32_t slow_down;
	uint32_t earlier_slow_down;
	uint64_t slowed_time;
};

/* Notes a tally, or corrects a sample's periods. */
void accounts_apply(struct accounts *accounts, struct event *event, uint64_t *group_periods);
/* Sends what the BPF program has counted since the last call. It makes no system call. */
struct error *accounts_settle_program(struct accounts *accounts, uint64_t time, struct sink *sink);
/* The same for the counters' times and counts and, once all records are in, their losses. */
struct error *accounts_settle_counters(struct accounts *accounts, uint64_t time, bool is_final,
				       struct sink *sink);
