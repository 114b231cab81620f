/* Says which of Pyroscope's series a sample belongs to, in its notation: service{key=value,...}. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"
#include "common/hash_map.h"
#include "pipeline/services/pods.h"
#include "stream/event.h"

/* Pyroscope allows 30, among them our own four and its own. */
#define MAX_LABELS 20

struct series_options {
	const char *service; /* for every sample, or NULL */
	/* KEY=VALUE. One with a key of ours replaces it, or with no value removes it. */
	const char *labels[MAX_LABELS];
	size_t label_count;
	const char *container_logs;
};

struct error *series_options_add_label(struct series_options *options, const char *label);
struct error *series_check_service(const char *service);

struct series_table {
	const struct series_options *options;
	const char *host;
	struct pods pods;
	struct intern_table names;
	struct hash_map by_origin;
	struct buffer scratch;
};

/* Both arguments are borrowed. */
void series_table_init(struct series_table *table, const struct series_options *options,
		       const char *host);
void series_table_deinit(struct series_table *table);
/* Forgets the names. After 512 names with no clearing, new ones share the service "other". */
void series_table_clear(struct series_table *table);
/* The table owns the result. NULL if memory ran out. */
const char *series_of(struct series_table *table, const struct sample *sample);
