/*
 * A profile's samples by time, in buckets of one width. The buckets start at 1 ms, and widen
 * through round lengths to keep to the caps. They are aligned to the profile's clock.
 */
#pragma once

#include "common/error.h"
#include "common/intern.h"

/* With more slices than this, buckets widen until there are no more than FEW_BUCKETS. */
#define MAX_FINE_SLICES 500000
#define FEW_BUCKETS 1000

/* In place of an entry, for the samples that a filter hid. */
#define HIDDEN_ENTRY UINT32_MAX

struct amount {
	uint64_t samples;
	uint64_t period;
	double squares; /* the sum of each sample's period squared, which tells the noise */
};

/*
 * The part of an entry that fell in the `bucket_width` from `bucket * bucket_width` on. A wait is
 * in the `amount` of the bucket where it ended. Its start is noted too, so the time waited within
 * any run of buckets follows exactly, from two slices at most for each wait.
 */
struct profile_slice {
	uint32_t entry;
	uint32_t event;
	uint64_t bucket;
	struct amount amount;
	uint64_t waits_begun;
	uint64_t wait_edges; /* the sum of the waits' ends less that of their starts, which wraps */
};

/* A zeroed timeline is empty. */
struct timeline {
	uint32_t max_buckets; /* at least 2, or 0 to keep nothing */
	uint64_t bucket_width;
	uint64_t first_time; /* with hidden samples, and the starts of waits */
	uint64_t last_time;
	VECTOR(struct profile_slice) slices;
	struct intern_table keys;
};

void timeline_init(struct timeline *timeline, uint32_t max_buckets);
void timeline_deinit(struct timeline *timeline);
/* If it `is_wait`, the sample stands for the nanoseconds of its period that come before `time`. */
struct error *timeline_add(struct timeline *timeline, uint32_t entry, uint32_t event, uint64_t time,
			   struct amount amount, bool is_wait);

/*
 * For a slice of waits: the time from each start to the bucket's end, plus that from the bucket's
 * start to each end.
 */
static inline uint64_t slice_edge_time(const struct profile_slice *slice, uint64_t width)
{
	uint64_t start = slice->bucket * width;

	return slice->wait_edges + slice->waits_begun * (start + width) -
	       slice->amount.samples * start;
}

/* Of samples that all have one period. */
static inline struct amount amount_of(uint64_t samples, uint64_t period)
{
	return (struct amount){ samples, period,
				samples ? (double)period * (double)period / (double)samples : 0 };
}

static inline void amount_add(struct amount *sum, struct amount more)
{
	sum->samples += more.samples;
	sum->period += more.period;
	sum->squares += more.squares;
}
