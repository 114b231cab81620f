/*
 * How far a share can move between two sides by chance. Shares here are fractions.
 * docs/diff.md gives the method.
 */
#pragma once

#include "common/macros.h"

/* The chance that any row of an unchanged program grows beyond its noise. */
#define FALSE_ALARM_RATE 0.01

/* Samples, by the sum of their weights and the sum of those weights' squares. */
struct weighed {
	double sum;
	double squares;
};

/* What the runs of one side have in common for all rows. */
struct side_noise {
	double samples;
	double squared_parts; /* 1 for one run, and 1/n for n equal runs */
};

/* One row on one side. A zeroed one has a share of 0 in every run. */
struct share_estimate {
	double mean;
	double mean_square;
	double variance;        /* of the mean, from sampling alone */
	double sampling_spread; /* how much of the runs' spread sampling alone would make */
};

/* Adds a run that makes up `part` of its side. */
void share_estimate_add(struct share_estimate *estimate, double part, struct weighed row,
			struct weighed whole);
/*
 * The rate of false alarms is divided among the rows in proportion to this, which favours the large
 * rows, where noise can hide several points.
 */
double noise_claim(const struct share_estimate row[2], const struct side_noise sides[2]);
/* `all_claims` is the sum over the rows that are compared. Each side must have samples. */
double noise_of_change(const struct share_estimate row[2], const struct side_noise sides[2],
		       double all_claims);
