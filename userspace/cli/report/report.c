#include "cli/report/report.h"

#include "cli/commands.h"

static struct error *stream(struct report_request *request, struct output *output)
{
	CLEANUP(quality_deinit) struct quality quality = {};
	OWNED(sink) writer = NULL;
	OWNED(sink) counter = NULL;
	OWNED(sink) filter = NULL;

	TRY(request->exporter->create_sink(&request->options, output->file, &writer));
	TRY(quality_stage_create(&quality, writer, &counter));
	TRY(filter_stage_create(&request->filter, counter, &filter));
	TRY(report_replay(request, request->input, filter));
	TRY(output_commit(output));
	if (!request->is_quiet)
		cli_print_quality(&quality);
	return NULL;
}

/* In a table of functions, --dsos and --symbols choose rows as in perf, so totals stay whole. */
static bool filters_rows(const struct report_request *request)
{
	const struct text_options *text = &request->options.text;
	bool has_functions = !text->keys.count || table_keys_have(&text->keys, KEY_FUNCTION);

	return request->exporter == &text_exporter && text->layout == TEXT_TABLE && has_functions &&
	       !text->hides_totals && !request->options.view.is_relative;
}

static bool has_window(const struct filter *filter)
{
	return filter->times.count || filter->cpus.count || filter->since || filter->until;
}

static bool lacks_cpus(const struct profile *profile)
{
	uint64_t fields =
		profile->events.count ? profile->events.items[0].info.attr.sample_type : 0;

	return fields & PERF_SAMPLE_IP && !(fields & PERF_SAMPLE_CPU);
}

static struct error *aggregate(struct report_request *request, struct output *output)
{
	CLEANUP(filter_deinit) struct filter row_filter = {};
	OWNED(profile) profile = NULL;
	struct view view;

	if (filters_rows(request)) {
		row_filter.modules = request->filter.modules;
		row_filter.symbols = request->filter.symbols;
		request->filter.modules = request->filter.symbols = (name_vector){};
	}
	TRY(report_load_profile(request, request->input, &profile));
	TRY(view_init(&view, profile, &request->options.view));
	if (!profile->quality.samples && (view.columns[0].whole || has_window(&request->filter)))
		log_warning(&cli_logger, "the flags choose none of the samples%s",
			    request->filter.cpus.count && lacks_cpus(profile)
				    ? ", which have no CPU numbers; use perf record --sample-cpu"
				    : "");

	struct export_options options = request->options;

	options.text.row_filter = &row_filter;
	TRY(request->exporter->write(&view, &options, output->file));
	TRY(output_commit(output));
	if (!request->is_quiet)
		cli_print_quality(&profile->quality);
	return NULL;
}

static struct error *report(struct report_request *request)
{
	CLEANUP(output_deinit) struct output output = {};

	request->options.title = request->input;
	TRY(output_open(&output, request, (const char *[]){ request->input, NULL }));
	request->header_out = request->header ? output.file : NULL;
	if (request->header == HEADER_ONLY) {
		TRY(report_replay(request, request->input, NULL));
		return output_commit(&output);
	}
	return request->exporter->create_sink ? stream(request, &output)
					      : aggregate(request, &output);
}

int report_run(int argc, char **argv, const char *format)
{
	CLEANUP(report_request_deinit) struct report_request request = {};
	struct error *error = report_parse_flags(argc, argv, format, &request);

	if (error)
		return cli_usage_error(error);
	if (request.baseline.since || request.baseline.until)
		return cli_usage_error(error_create("only diff has a baseline"));
	if (!request.input)
		request.input = optind < argc ? argv[optind++] : "perf.data";
	if (optind < argc)
		return cli_usage_error(error_create("unexpected argument '%s'", argv[optind]));
	return cli_exit_status(report(&request));
}

static int run(int argc, char **argv)
{
	return report_run(argc, argv, "text");
}

static const struct command report_command = {
	.name = "report",
	.summary = "show a recording as a table or a tree, or export it",
	.help = "usage: mixprof report [-i FILE] [-o FILE] [FLAGS]\n"
		"\n"
		"  -i, --input PATH       a recording, a folder of them, or - (default: "
		"perf.data)\n"
		"  -o, --output FILE      its extension implies the format\n"
		"      --format FORMAT    text, json, folded, script, pprof, speedscope, html, "
		"mlpd\n"
		"                         or aotprofile\n"
		"  -e, --event EVENTS     show only these; formats with one weight take the first\n"
		"      --weight WEIGHT    period (default) or samples\n"
		"      --on-cpu, --off-cpu, --wall   time spent running, blocked, or both\n"
		"      --inline           show inlined calls as frames\n"
		"      --tiers            show a method's JIT tiers apart\n"
		"      --max-stack N      cut stacks to N frames\n"
		"      --symfs DIR        look for binaries and debug files under DIR\n"
		"      --kallsyms FILE    the /proc/kallsyms of the machine that perf recorded\n"
		"      --buildid-dir DIR  perf's build-id cache (default: ~/.debug)\n"
		"      --header, --header-only   say where and how it was recorded\n"
		"  -q, --quiet            leave out the quality summary\n"
		"\n" REPORT_FILTER_HELP "\n"
		"AOT profiles (default: all the methods that ran):\n"
		"      --first SECONDS    only those that each process loaded this early\n"
		"      --cover PERCENT    only the hottest, up to this share of the managed "
		"samples\n"
		"\n"
		"Text:\n"
		"  -s, --sort KEYS        group by comm, pid, tid, cpu, cgroup, container, dso, "
		"sym,\n"
		"                         srcfile or srcline (default: dso,sym)\n"
		"      --children         order by total rather than self\n"
		"      --no-children      show self only\n"
		"  -n, --show-nr-samples, --show-total-period   add those columns\n"
		"  -F, --fields FIELDS    overhead, overhead_children, sample, period and keys\n"
		"  -t, --field-separator TEXT   put this between columns, and no padding\n"
		"      --lines            the hottest source lines\n"
		"      --full-source-path   show the folders of source files too\n"
		"  -g [caller|callee]     the call tree, from the roots or from the leaves\n"
		"      --callers FUNCTION, --callees FUNCTION   the tree above or below a "
		"function\n"
		"      --stacks N         list the N hottest stacks (default: 3)\n"
		"      --percent-limit P  hide what is below P% (default: 0.5 on a terminal and "
		"for -g)\n"
		"      --percentage absolute|relative   of all samples, or of those that were "
		"chosen\n"
		"      --color auto|always|never\n",
	.run = run,
};

COMMAND(report_command);
