/*
 * Gives samples the labels that Pyroscope gets. Each distinct set of them, but for the span id, is
 * a series in its index, so there are caps, and what they change is counted and logged.
 */
#pragma once

#include "agent/metrics/metrics.h"
#include "agent/push/options.h"
#include "common/hash_map.h"
#include "common/intern.h"
#include "common/log.h"

#define SERVICE_NAME_LABEL "service_name"
#define SPY_LABEL "pyroscope_spy"
/* What is safe in the name of a service at /ingest. */
#define SERVICE_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./"

/* These check --label and --service. */
struct error *series_add_label(struct push_options *options, const char *label);
struct error *series_check_service(const char *service);

/* Zero it, then set the first three. */
struct series_table {
	const struct push_options *options;
	struct metrics *metrics;
	const struct logger *logger;

	struct intern_table origins; /* in this window */
	/* Samples' own labels, in this hour. */
	struct intern_table values;   /* service, key and value */
	struct hash_map value_counts; /* by service and key */
	struct intern_table sets;     /* with their origin */
	uint32_t logged_caps;
	uint64_t end_of_hour;

	struct buffer labels;
	struct buffer scratch;
};

void series_table_deinit(struct series_table *table);
void series_table_end_window(struct series_table *table);

/* Replaces the sample's labels by those of its origin and then its own, until the next call. */
struct error *series_relabel(struct series_table *table, struct sample *sample);
/* The start of such a set that tells the origin: its service, host, pod and so on. */
struct label_set series_origin(const struct push_options *options, struct label_set labels);
