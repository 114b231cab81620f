/*
 * The rows of two sides, matched by name, with how much of each change chance can explain. A side
 * is one run or several. docs/diff.md gives the method.
 */
#pragma once

#include "profile/view/table.h"

enum {
	BEFORE,
	AFTER,
	SIDE_COUNT,
};

/* One view for each run. Only its first column is used. */
struct runs {
	const struct view *views;
	size_t count;
};

struct difference_options {
	const struct table_keys *keys; /* by function if it has none */
	bool by_total;                 /* the order of the rows */
	bool ignores_totals;           /* only self counts as a change */
	bool has_limit;
	double limit;      /* the points by which a share may grow */
	const char *whole; /* says what the shares are of */
};

/* A row's self or its total. Shares are percentages, and the rest is in percentage points. */
struct share_change {
	uint64_t weights[SIDE_COUNT]; /* summed over the runs, like the samples */
	uint64_t samples[SIDE_COUNT];
	double shares[SIDE_COUNT];
	double change;
	double noise; /* NAN if a side has no samples */
	bool is_beyond_noise;
	bool is_regression;
};

struct difference_row {
	const char *name; /* the values of the keys, with two spaces between them */
	struct share_change self;
	struct share_change total;
};

struct difference_side {
	const struct view *view; /* the first run's, for its event and unit */
	size_t run_count;        /* of those that have samples */
	uint64_t weight;
	uint64_t samples;
	bool lacks_sample_counts; /* so the noise is only a lower bound */
	bool has_one_unit;
};

/* A zeroed difference is empty. It borrows the views. */
struct difference {
	struct difference_options options;
	struct difference_side sides[SIDE_COUNT];
	bool has_one_unit;                  /* so that weights compare, and not only shares */
	VECTOR(struct difference_row) rows; /* those whose share changed most come first */
	size_t regression_count;
	/* Rows that would be regressions, but are offsets that the baseline lacks. */
	size_t unnamed_count;
	struct intern_table names;
};

struct error *difference_init(struct difference *difference, const struct runs sides[SIDE_COUNT],
			      const struct difference_options *options);
void difference_deinit(struct difference *difference);

static inline bool difference_row_is_beyond_noise(const struct difference_row *row)
{
	return row->self.is_beyond_noise || row->total.is_beyond_noise;
}

static inline bool difference_row_is_regression(const struct difference_row *row)
{
	return row->self.is_regression || row->total.is_regression;
}

/* Whether it is large enough to show. A regression always is. */
bool difference_row_is_shown(const struct difference *difference, const struct difference_row *row,
			     double percent_limit);

static inline bool difference_lacks_sample_counts(const struct difference *difference)
{
	return difference->sides[BEFORE].lacks_sample_counts ||
	       difference->sides[AFTER].lacks_sample_counts;
}

/* A weight of one side, for one of its runs on average. */
static inline uint64_t difference_mean(const struct difference *difference, size_t side,
				       uint64_t weight)
{
	return weight / max_u64(difference->sides[side].run_count, 1);
}
