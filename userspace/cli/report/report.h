/* What report, script, diff and annotate share: their flags, their input and their output. */
#pragma once

#include "cli/flags.h"
#include "common/output_file.h"
#include "formats/exporter.h"
#include "formats/wasm_names.h"
#include "pipeline/details.h"
#include "profile/build/census.h"

/* Wall time, or 0 for an open end. */
struct time_span {
	uint64_t since;
	uint64_t until;
};

enum header_use {
	HEADER_NONE,
	HEADER_FIRST,
	HEADER_ONLY,
};

/* What diff's shares are of. */
enum diff_shares {
	SHARES_OF_CHOSEN_TASKS,
	SHARES_ABSOLUTE,
	SHARES_RELATIVE,
};

struct report_request {
	const char *input;  /* NULL if no -i was given */
	name_vector inputs; /* every -i, for a format that merges them */
	const char *output;
	const char *symfs;
	const char *kallsyms;
	const char *build_id_cache;
	const char *time_ranges; /* --time, which may need a look at the input */
	uint64_t time_step;      /* for --sort time, or 0 to choose one */
	const struct exporter *exporter;
	struct export_options options;
	struct wasm_names wasm_names;
	struct filter filter;
	struct census *census; /* of the input that was read last */
	struct time_span baseline;
	double fail_above; /* negative for no limit */
	enum diff_shares diff_shares;
	enum header_use header;
	FILE *header_out; /* where each recording's header goes as it is read, or NULL */
	bool is_quiet;
	bool shows_only_live;
	bool is_interactive;
	bool has_screen; /* nothing may be printed */
	bool prefers_intel;
	enum sample_detail sample_detail;

	/* What the flags said, where the meaning depends on other flags. */
	enum {
		COLOR_AUTO,
		COLOR_ALWAYS,
		COLOR_NEVER
	} color;
	const char *fields;
	bool has_short_g; /* -G means one thing for a report and another for a script */
	bool refuses_inlines;
};

#define REQUEST_FIELD(member) FLAG_FIELD(struct report_request, member)

/* Each command accepts all of these tables, and lists in its help those that matter to it. */
extern const struct flag report_input_flags[], report_output_flags[], report_filter_flags[],
	report_weight_flags[], report_export_flags[], report_script_flags[], report_diff_flags[],
	report_mode_flags[], report_diff_short_flags[];
extern const struct flag report_table_flags[], report_text_flags[];
extern const struct flag *const report_all_flags[];

void report_request_deinit(struct report_request *request);
/*
 * Reads the flags and leaves `optind` at the operands. `format` is the one to use when neither
 * --format nor -o names one. Every error is a usage error.
 */
struct error *report_parse_flags(int argc, char **argv, const char *format,
				 struct report_request *request);
/* Completes the options of the text format, once all flags are read. */
struct error *report_settle_text(struct report_request *request);
/* Has the profile keep what the sections about own code need, if the report is to have them. */
void report_plan_answers(struct report_request *request);

/* Stores a pointer to an exporter. */
struct error *report_parse_format(const struct flag_use *use);
/* A time ago such as "10m", a local time such as "03:12" or "2026-01-31 03:12", or "@SECONDS". */
struct error *report_parse_moment(const struct flag_use *use);
/* perf's --time-quantum, which also takes us and ns. */
struct error *report_parse_time_step(const struct flag_use *use);
/* A round step that divides `length` into about a screen of rows. */
uint64_t report_choose_time_step(uint64_t length);
/* perf's --time. Percentages are of `span`. */
struct error *report_parse_time_ranges(const char *text, struct interval span,
				       interval_vector *out);

/* Sends a recording, or each of a folder's that may touch the window, to the sink. */
struct error *report_replay(struct report_request *request, const char *path, struct sink *sink);
struct error *report_load_profile(struct report_request *request, const char *path,
				  struct profile **out);
/* Adds another input to a profile that was loaded for the same request. */
struct error *report_extend_profile(struct report_request *request, const char *path,
				    struct profile *profile);
/* After any of those: warns if the filter kept no sample, and says what there is. */
struct error *report_explain_choice(const struct report_request *request, const char *title);
/* The same, and also if `row_filter`, which may be NULL, keeps no row, or lines are missing. */
struct error *report_explain_view(const struct report_request *request, const char *title,
				  const struct view *view, const struct filter *row_filter);

/* Shows the recording on the whole terminal, until the user quits. */
struct error *report_browse(struct report_request *request);
/* Writes the lines and instructions of the functions that the filter's `symbols` name. */
struct error *report_annotate(struct report_request *request, FILE *out);

/* A file is written under another name, so a failure leaves what was there before. */
struct output {
	FILE *file;
	const char *path; /* NULL for standard output */
};

/* Refuses to replace any of `inputs`, which ends in NULL. One output is open at a time. */
struct error *output_open(struct output *output, const struct report_request *request,
			  const char *const *inputs);
struct error *output_commit(struct output *output);
/* Discards the output unless it was committed. */
void output_deinit(struct output *output);
