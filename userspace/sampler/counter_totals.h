/* Reports the counts that no ring record carries, and scales periods for multiplexing and rate. */
#pragma once

#include "sampler/event_set.h"
#include "stream/sink.h"

#define MAX_RATE_CHANGES 16

struct rate_change {
	uint64_t time;
	struct rates rates;
};

/* Zero it, and set `events`. */
struct counter_totals {
	const struct event_set *events;
	uint64_t selected; /* as reported so far */
	uint64_t lost;
	uint64_t bypassed;
	bool has_filters; /* and samples are still to come */
	struct counter_reading readings[MAX_COUNTERS];
	uint64_t counted[MAX_COUNTERS];             /* before scaling */
	double scales[MAX_COUNTERS][MAX_CORE_PMUS]; /* by encoding; 0 unless it is multiplexed */
	uint64_t starved;  /* a bit for each counter that was said to get no time */
	uint64_t filtered; /* samples that --filter dropped */
	bool has_throttled_group;
	struct rates rates;                           /* at the stream's present */
	struct rate_change changes[MAX_RATE_CHANGES]; /* that the stream has yet to reach */
	size_t change_count;
};

/* Notes the rates from now on. */
void counter_totals_set_rates(struct counter_totals *totals, const struct rates *rates);

/* Notes a tally, or corrects a sample's periods. */
void counter_totals_apply(struct counter_totals *totals, struct event *event,
			  uint64_t *group_periods);
/* Sends what the BPF program has counted since the last call. It makes no system call. */
struct error *counter_totals_send_program(struct counter_totals *totals, uint64_t time,
					  struct sink *sink);
/* The same for the counters' times and counts and, once all records are in, their losses. */
struct error *counter_totals_send_counters(struct counter_totals *totals, uint64_t time,
					   bool is_final, struct sink *sink);
