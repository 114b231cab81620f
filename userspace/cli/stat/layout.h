/* Counts in perf stat's three layouts: text, CSV and JSON. */
#pragma once

#include <stdio.h>

#include "common/vector.h"
#include "stream/counter.h"

/* A mean and its spread, over the runs. */
struct average {
	double count;
	double mean;
	double squares; /* of the differences from the mean */
};

void average_add(struct average *average, double value);

struct stat_value {
	struct average scaled; /* of the runs in which it was counted */
	struct average running;
	struct average enabled;
};

struct stat_row {
	int cpu;            /* or -1 */
	char thread[48];    /* "NAME-TID", or empty */
	const char *cgroup; /* or NULL */
	struct stat_value values[MAX_COUNTERS];
};

enum runtime_figure {
	FIGURE_COLLECTIONS,
	FIGURE_PAUSE_TIME,
	FIGURE_COMPILATIONS,
	FIGURE_COMPILE_TIME,
	RUNTIME_FIGURE_COUNT,
};

struct stat_result {
	struct counter_info counters[MAX_COUNTERS];
	size_t counter_count;
	uint64_t unsupported;
	VECTOR(struct stat_row) rows;
	struct average elapsed; /* these three in seconds */
	struct average user;
	struct average system;
	struct average runtime[RUNTIME_FIGURE_COUNT]; /* empty unless a runtime reported */
};

struct stat_layout {
	FILE *out;
	const char *separator; /* NULL unless it is CSV */
	bool is_json;
	bool has_plain_numbers;
};

/* `seconds` is the time since the start. */
void stat_print_interval(const struct stat_layout *layout, const struct stat_result *result,
			 double seconds, bool is_first);
/* `title` says what was counted. */
void stat_print_summary(const struct stat_layout *layout, const struct stat_result *result,
			const char *title);
