/* The flags of report, script and diff, other than those of the text format. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>

#include "cli/report/report.h"
#include "common/directory.h"
#include "common/text.h"

static struct error *parse_ranges(const struct flag_use *use)
{
	interval_vector *ranges = use->field;

	for (char *rest = (char *)use->text; isdigit((unsigned char)*rest); rest++) {
		struct interval range;

		range.first = range.last = strtoull(rest, &rest, 10);
		if (rest[0] == '-' && isdigit((unsigned char)rest[1]))
			range.last = strtoull(rest + 1, &rest, 10);
		if (range.first > range.last || range.last > INT_MAX || (*rest && *rest != ','))
			break;
		TRY_ALLOC(vector_push(ranges, range));
		if (!*rest)
			return NULL;
	}
	return error_create("%s takes numbers and ranges such as 1,4-7, not '%s'", use->name,
			    use->text);
}

static struct error *parse_label(const struct flag_use *use)
{
	return filter_add_label(use->field, use->text);
}

static struct error *parse_services(const struct flag_use *use)
{
	return filter_add_services(use->field, use->text);
}

static struct error *parse_times(const struct flag_use *use)
{
	struct report_request *request = use->field;

	request->time_ranges = use->text;
	return report_parse_time_ranges(use->text, (struct interval){}, &request->filter.times);
}

struct error *report_parse_format(const struct flag_use *use)
{
	return exporter_find(use->text, use->field);
}

static struct error *parse_readable_path(const struct flag_use *use)
{
	return access(use->text, R_OK) ? error_from_errno(errno, "cannot read %s", use->text)
				       : flag_text(use);
}

static struct error *add_detail(const struct flag_use *use)
{
	struct report_request *request = use->field;

	request->options.detail |= use->flag->lowest;
	request->refuses_inlines &= use->flag->lowest != DETAIL_INLINES;
	return NULL;
}

static struct error *parse_coverage(const struct flag_use *use)
{
	TRY(flag_percent(use));
	return *(double *)use->field ? NULL : error_create("--cover 0 would list nothing");
}

static struct error *parse_input(const struct flag_use *use)
{
	struct report_request *request = use->field;

	request->input = use->text;
	return name_vector_add(&request->inputs, use->text, strlen(use->text));
}

static struct error *parse_folder(const struct flag_use *use)
{
	CLEANUP(directory_close) DIR *folder = directory_open(AT_FDCWD, use->text);

	return folder ? name_vector_add(use->field, use->text, strlen(use->text))
		      : error_from_errno(errno, "cannot read the folder %s", use->text);
}

static struct error *parse_wasm_names(const struct flag_use *use)
{
	if (((struct wasm_names *)use->field)->offsets.count)
		return error_create("%s takes one file, since frames do not tell their module",
				    use->name);
	return wasm_names_load(use->field, use->text);
}

#define AT REQUEST_FIELD

const struct flag report_input_flags[] = {
	{ "-i, --input PATH",
	  "a recording, a folder of them, or - (default: perf.data);\nrepeat it for the folders of "
	  "several hosts",
	  parse_input },
	{ "--symfs DIR", "look for binaries and debug files under DIR", flag_text, AT(symfs) },
	{ "--kallsyms FILE", "the /proc/kallsyms of the machine that perf recorded",
	  parse_readable_path, AT(kallsyms) },
	{ "--buildid-dir DIR", "perf's build-id cache (default: ~/.debug)", flag_text,
	  AT(build_id_cache) },
	{ "--wasm-names FILE", "name WebAssembly frames from a module, or a .symbols file",
	  parse_wasm_names, AT(wasm_names) },
	{ "--inline", "show inlined calls as frames", add_detail, .lowest = DETAIL_INLINES },
	{ "--no-inline", NULL, flag_true, AT(refuses_inlines) },
	{ "--tiers", "show a method's JIT tiers apart", add_detail, .lowest = DETAIL_TIERS },
	{ "--raw-frames", "show interpreters' own frames, and .NET's async plumbing", add_detail,
	  .lowest = DETAIL_RAW_FRAMES },
	{ "--max-stack N", "cut stacks to N frames", flag_number, AT(filter.max_stack), 1,
	  INT_MAX },
	{ "--full-source-path", "show the folders of source files too", flag_true,
	  AT(options.view.has_full_paths) },
	{ "--time-quantum TIME", "the length of a row of --sort time (default: 100ms or more)",
	  report_parse_time_step, AT(time_step) },
	{ "--header", "start with where and how it was recorded", flag_constant, AT(header),
	  HEADER_FIRST },
	{ "--header-only", "say only that", flag_constant, AT(header), HEADER_ONLY },
	/* perf's flags for what mixprof always does. */
	{ "--stdio" },
	{ "--group" },
	{ "--ignore-vmlinux" },
	{ "--demangle" },
	{ "-f, --force" },
	{},
};

const struct flag report_output_flags[] = {
	{ "-o, --output FILE", "its extension implies the format, except for script", flag_text,
	  AT(output) },
	{ "-e, --event EVENTS", "show only these; formats with one weight take the first",
	  flag_text, AT(options.view.events) },
	{ "-q, --quiet", "leave out the quality summary", flag_true, AT(is_quiet) },
	{},
};

const struct flag report_filter_flags[] = {
	{ NULL, "Choosing samples (lists have commas):" },
	{ "--service NAMES", "reads only the recordings that have them", parse_services,
	  AT(filter) },
	{ "-c, --comms NAMES", "of threads or processes", flag_names, AT(filter.comms) },
	{ "--pid PIDS", "numbers and ranges, such as 1,4-7", parse_ranges, AT(filter.pids) },
	{ "--tid TIDS", "likewise", parse_ranges, AT(filter.tids) },
	{ "-C, --cpu CPUS", "likewise", parse_ranges, AT(filter.cpus) },
	{ "-d, --dsos MODULES", "paths or base names", flag_names, AT(filter.modules) },
	{ "-S, --symbols NAMES", "of functions", flag_names, AT(filter.symbols) },
	{ "--cgroup PATHS", "with those under them", flag_names, AT(filter.cgroups) },
	{ "--container IDS", "or their starts", flag_names, AT(filter.containers) },
	{ "--label KEY=VALUE", "samples with this label; may be repeated", parse_label,
	  AT(filter) },
	{ "--live", "the sampled allocations that were never freed, with their age", flag_true,
	  AT(shows_only_live) },
	{ "--time START,STOP", "in seconds as script prints them, or such as 10%-50%",
	  parse_times },
	{ "--since WHEN", "such as 10m, 03:12 or 2026-01-31T03:12:00Z", report_parse_moment,
	  AT(filter.since) },
	{ "--until WHEN", "likewise", report_parse_moment, AT(filter.until) },
	{},
};

const struct flag report_weight_flags[] = {
	{ "--weight period|samples", "(default: period)", flag_choice,
	  AT(options.view.counts_samples) },
	{ "--on-cpu", "time spent running", flag_constant, AT(options.view.time), VIEW_ON_CPU },
	{ "--off-cpu", "time spent blocked", flag_constant, AT(options.view.time), VIEW_OFF_CPU },
	{ "--wall", "both together", flag_constant, AT(options.view.time), VIEW_WALL },
	{},
};

const struct flag report_export_flags[] = {
	{ "--format FORMAT",
	  "text, json, folded, script, pprof, otlp, speedscope, html,\nsvg, mlpd, aotprofile or "
	  "mibc",
	  report_parse_format, AT(exporter) },
	{ NULL, "AOT profiles, of one input or several (default: all the methods that ran):" },
	{ "--first SECONDS", "only those that each process loaded this early", flag_duration,
	  AT(options.aot.first_time) },
	{ "--cover PERCENT", "only the hottest, up to this share of the managed samples",
	  parse_coverage, AT(options.aot.coverage) },
	{ "--assemblies DIR", "for mibc, also look for assemblies there; may be repeated",
	  parse_folder, AT(options.aot.assembly_folders) },
	{},
};

const struct flag report_mode_flags[] = {
	{ NULL, "Other views:" },
	{ "--tui", "browse it on the terminal, with callers and annotation", flag_true,
	  AT(is_interactive) },
	{ "-b, --branch-stack",
	  "count branches; the keys are symbol_from, symbol_to,\ndso_from, dso_to, mispredict and "
	  "cycles",
	  flag_constant, AT(sample_detail), SAMPLE_DETAIL_BRANCHES },
	{ "--no-branch-stack", NULL, flag_constant, AT(sample_detail), SAMPLE_DETAIL_NONE },
	{ "--mem-mode",
	  "weigh memory accesses by latency; the keys are mem,\nsymbol_daddr, local_weight, snoop, "
	  "tlb and locked",
	  flag_constant, AT(sample_detail), SAMPLE_DETAIL_MEMORY },
	{},
};

/* In perf diff, -c chooses what to compute. */
static struct error *parse_diff_c(const struct flag_use *use)
{
	if (strcmp(use->text, "delta") == 0 || strcmp(use->text, "delta-abs") == 0)
		return NULL;
	if (strcmp(use->text, "ratio") == 0 || strcmp(use->text, "cycles") == 0 ||
	    text_starts_with(use->text, "wdiff") || use->flag->lowest)
		return error_create("diff cannot compute '%s': it shows the change in share, and "
				    "both weights; to choose a command of that name, use --comms",
				    use->text);
	return flag_names(use);
}

/* In perf diff, -o chooses the column to order by. */
static struct error *parse_diff_o(const struct flag_use *use)
{
	return use->text[strspn(use->text, "0123456789")]
		       ? flag_text(use)
		       : error_create("rows are always in order of change, and -o names the "
				      "output; for a file of that name, use --output");
}

const struct flag report_diff_short_flags[] = {
	{ "-c NAMES", NULL, parse_diff_c, AT(filter.comms) },
	{ "--compute HOW", NULL, parse_diff_c, .lowest = true },
	{ "-o FILE", NULL, parse_diff_o, AT(output) },
	{},
};

const struct flag report_script_flags[] = {
	{ "-F, --fields FIELDS",
	  "comm, pid, tid, cpu, time, period, event, addr, cgroup, ip,\n"
	  "sym, symoff, dso, srcline, trace, brstack, weight and\nlabels; + and - change the "
	  "defaults",
	  flag_text, AT(fields) },
	{ "-G, --hide-call-graph", "print only the sampled function", flag_true,
	  AT(options.hides_stacks) },
	{ "--ns", "times in nanoseconds", flag_true, AT(options.shows_nanoseconds) },

	{ "--reltime", "times from the first sample", flag_true, AT(options.has_relative_times) },
	{},
};

const struct flag report_diff_flags[] = {
	{ "--format FORMAT", "text, json, markdown, folded, html or svg", report_parse_format,
	  AT(exporter) },
	{ "--baseline-since WHEN", "the window to compare with", report_parse_moment,
	  AT(baseline.since) },
	{ "--baseline-until WHEN", "(default for one folder: the same length, just before)",
	  report_parse_moment, AT(baseline.until) },
	{},
};

const struct flag *const report_all_flags[] = { report_input_flags,  report_weight_flags,
						report_export_flags, report_table_flags,
						report_text_flags,   report_script_flags,
						report_diff_flags,   NULL };

static struct error *check_window(const char *prefix, uint64_t since, uint64_t until)
{
	if (until && since >= until)
		return error_create("--%ssince must be earlier than --%suntil", prefix, prefix);
	return NULL;
}

static struct error *infer_exporter(const char *path, const struct exporter **out)
{
	const struct exporter *exporter = *out = exporter_for_path(path);
	const char *extension = strrchr(text_base_name(path), '.');

	if (extension && (!strcasecmp(extension, ".png") || !strcasecmp(extension, ".pdf")))
		return error_create("no format has the extension %s; use .html or .svg for a flame "
				    "graph, or --format text",
				    extension);
	if (!exporter && extension)
		log_warning(&cli_logger,
			    "no format has the extension %s, so writing text; choose one with "
			    "--format, or use .html for a flame graph",
			    extension);
	return NULL;
}

static struct error *choose_mode_keys(struct report_request *request)
{
	struct text_options *text = &request->options.text;

	text->hides_totals = true;
	if (text->keys.count || request->fields)
		return NULL;
	return table_keys_parse(request->sample_detail == SAMPLE_DETAIL_BRANCHES
					? "comm,dso_from,symbol_from,symbol_to,cycles"
					: "local_weight,mem,sym,dso,symbol_daddr,snoop,tlb,locked",
				&text->keys);
}

/* Each different set of fields takes memory, so they are made only where they can show. */
static bool shows_fields(const struct report_request *request)
{
	if (request->filter.seen_keys)
		return true;
	if (request->exporter == &script_exporter)
		return request->fields && strstr(request->fields, "labels");
	return request->exporter != &text_exporter && request->exporter->detail & DETAIL_LABELS;
}

struct error *report_parse_flags(int argc, char **argv, const char *format,
				 struct report_request *request)
{
	struct export_options *options = &request->options;

	*request = (struct report_request){ .options.logger = &cli_logger,
					    .build_id_cache = cli_build_id_cache() };
	options->text.percent_limit = request->fail_above = -1;
	TRY(flags_parse(argc, argv, request));
	if (request->output && strcmp(request->output, "-") == 0)
		request->output = NULL;
	TRY(check_window("", request->filter.since, request->filter.until));
	TRY(check_window("baseline-", request->baseline.since, request->baseline.until));
	if (!request->exporter && request->output && strcmp(format, "text") == 0)
		TRY(infer_exporter(request->output, &request->exporter));
	if (!request->exporter)
		TRY(exporter_find(format, &request->exporter));
	if (request->header && request->exporter != &script_exporter &&
	    request->exporter != &text_exporter)
		return error_create("--header is for the text and script formats");
	if ((options->aot.first_time || options->aot.coverage) && !request->exporter->complete)
		return error_create(
			"--first and --cover choose the methods of --format aotprofile or mibc");
	if (request->is_interactive &&
	    (request->output || request->exporter != &text_exporter || request->header))
		return error_create(
			"--tui fills the terminal, so it takes no -o, --format or --header");
	if (request->sample_detail)
		TRY(choose_mode_keys(request));
	if (request->exporter == &script_exporter) {
		options->script_fields = request->fields;
		options->hides_stacks |= request->has_short_g;
		TRY(script_check_fields(request->fields));
	} else {
		TRY(report_settle_text(request));
	}
	options->detail |= request->exporter->detail | table_keys_detail(&options->text.keys);
	if (request->refuses_inlines)
		options->detail &= ~DETAIL_INLINES;
	if (request->filter.labels.count || table_keys_have(&options->text.keys, KEY_LABEL))
		TRY_ALLOC(request->filter.seen_keys = calloc(1, sizeof(struct intern_table)));
	if (!request->sample_detail && shows_fields(request))
		request->sample_detail = SAMPLE_DETAIL_FIELDS;
	return NULL;
}

void report_request_deinit(struct report_request *request)
{
	census_destroy(request->census);
	filter_deinit(&request->filter);
	name_vector_deinit(&request->inputs);
	name_vector_deinit(&request->options.view.own_code.included);
	name_vector_deinit(&request->options.view.own_code.excluded);
	name_vector_deinit(&request->options.aot.assembly_folders);
	wasm_names_deinit(&request->wasm_names);
}
