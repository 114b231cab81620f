/*
 * The table of output formats. A format either writes a finished profile, or is a sink that writes
 * as the events go by. Neither checks its writes: the caller looks at ferror() in the end.
 */
#pragma once

#include "profile/view/difference.h"

enum text_layout {
	TEXT_TABLE,
	TEXT_TREE,          /* from the roots down */
	TEXT_INVERTED_TREE, /* from the sampled functions up */
	TEXT_CALLERS,       /* of `function` */
	TEXT_CALLEES,
	TEXT_CALLERS_AND_CALLEES,
};

struct text_options {
	enum text_layout layout;
	const char *function;
	struct table_keys keys;          /* none for module and function */
	const struct filter *row_filter; /* its modules and symbols choose rows; may be NULL */
	const char *separator; /* between the columns of a table in place of padding, or NULL */
	double percent_limit;
	unsigned stack_count; /* how many of the hottest stacks follow the table */
	unsigned row_limit;   /* or 0 */
	unsigned width;       /* of the terminal, or 0 for no limit */
	bool has_stack_count; /* the user gave one */
	bool has_color;
	bool hides_totals;
	bool orders_by_total;
	bool shows_samples;
	bool shows_period;
};

/* Which methods an AOT profile lists. With neither limit it is all that ran. */
struct aot_options {
	uint64_t first_time; /* those loaded this soon after their process's first, or 0 */
	double coverage;     /* the hottest that have this percentage of the samples, or 0 */
	name_vector assembly_folders;
};

struct export_options {
	const struct logger *logger;
	const char *title; /* names the input */
	const char *baseline_title;
	uint32_t detail; /* of enum profile_detail */
	struct view_options view;
	struct text_options text;
	struct aot_options aot;
	const char *script_fields; /* as for perf script -F, or NULL */
	bool shows_nanoseconds;
	bool has_relative_times; /* from the first sample */
	bool hides_stacks;
	/* For sinks. It is that of the stream under way, so read it anew in begin(). */
	struct symbolizer *symbolizer;
};

struct exporter {
	const char *name;
	const char *const *extensions; /* of output files that imply it, ending in NULL */
	bool is_binary;                /* so not for a terminal */

	/* What the profile must keep for write() and write_difference(). */
	uint32_t detail;
	uint32_t max_time_buckets;
	struct error *(*write)(const struct view *view, const struct export_options *options,
			       FILE *out);
	/* May be NULL. The first columns of the two views are of the same event. */
	struct error *(*write_difference)(const struct view *baseline, const struct view *view,
					  const struct export_options *options, FILE *out);
	/* In place of that, for a format that compares rows and not stacks. It needs no write(). */
	struct error *(*write_changed_rows)(const struct difference *difference,
					    const struct export_options *options, FILE *out);

	/* In place of write(). The sink borrows `options` and `out`, and sees filtered events. */
	struct error *(*create_sink)(const struct export_options *options, FILE *out,
				     struct sink **sink);
	bool takes_several_streams; /* the sink can begin again after it has finished */
	/* For such a sink that merges its streams: writes the result. May be NULL. */
	struct error *(*complete)(struct sink *sink);
};

extern const struct exporter text_exporter;
extern const struct exporter json_exporter;
extern const struct exporter folded_exporter;
extern const struct exporter script_exporter;
extern const struct exporter pprof_exporter;
extern const struct exporter otlp_exporter;
extern const struct exporter speedscope_exporter;
extern const struct exporter mlpd_exporter;
extern const struct exporter aot_profile_exporter;
extern const struct exporter mibc_exporter;
extern const struct exporter html_exporter;
extern const struct exporter svg_exporter;
extern const struct exporter markdown_exporter;

extern const struct exporter *const exporters[];
extern const size_t exporter_count;

struct error *exporter_find(const char *name, const struct exporter **out);
/* The format that the file's extension implies, or NULL. */
const struct exporter *exporter_for_path(const char *path);

struct error *script_check_fields(const char *fields);
