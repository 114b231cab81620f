/* What report, script and diff share: their flags, their input and their output. */
#pragma once

#include "cli/cli.h"
#include "formats/exporter.h"

#define REPORT_FILTER_HELP                                                                         \
	"Choosing samples (lists have commas):\n"                                                  \
	"  -c, --comms NAMES      --pid PIDS      --tid TIDS      -C, --cpu CPUS\n"                \
	"  -d, --dsos MODULES     -S, --symbols FUNCTIONS\n"                                       \
	"      --cgroup PATHS     --container IDS\n"                                               \
	"      --time START,STOP  in seconds as script prints them, or such as 10%-50%\n"          \
	"      --since WHEN, --until WHEN   such as 10m, 03:12 or 2026-01-31T03:12:00Z\n"

/* Wall time, or 0 for an open end. */
struct window {
	uint64_t since;
	uint64_t until;
};

enum header_use {
	HEADER_NONE,
	HEADER_FIRST,
	HEADER_ONLY,
};

struct report_request {
	const char *input; /* NULL if no -i was given */
	const char *output;
	const char *symfs;
	const char *kallsyms;
	const char *build_id_cache;
	const char *time_ranges; /* --time, which may need a look at the input */
	const struct exporter *exporter;
	struct export_options options;
	struct filter filter;
	struct window baseline;
	enum header_use header;
	FILE *header_out; /* where each recording's header goes as it is read, or NULL */
	bool is_quiet;
};

void report_request_deinit(struct report_request *request);
/*
 * Reads the flags and leaves `optind` at the operands. `format` is the one to use when neither
 * --format nor -o names one. Every error is a usage error.
 */
struct error *report_parse_flags(int argc, char **argv, const char *format,
				 struct report_request *request);
/* All of report and script. */
int report_run(int argc, char **argv, const char *format);

/* A time ago such as "10m", a local time such as "03:12" or "2026-01-31 03:12", or "@SECONDS". */
struct error *report_parse_moment(const char *flag, const char *text, uint64_t now, uint64_t *out);
/* perf's --time. Percentages are of `span`. */
struct error *report_parse_time_ranges(const char *text, struct range span, range_vector *out);

/* Sends a recording, or each of a folder's that may touch the window, to the sink. */
struct error *report_replay(struct report_request *request, const char *path, struct sink *sink);
struct error *report_load_profile(struct report_request *request, const char *path,
				  struct profile **out);

/* A file is written under another name, so a failure leaves what was there before. */
struct output {
	FILE *file;
	const char *path; /* NULL for standard output */
	char *target;     /* what the temporary file will replace, or NULL if there is none */
};

/* Refuses to replace any of `inputs`, which ends in NULL. One output is open at a time. */
struct error *output_open(struct output *output, const struct report_request *request,
			  const char *const *inputs);
struct error *output_commit(struct output *output);
/* Discards the output unless it was committed. */
void output_deinit(struct output *output);
