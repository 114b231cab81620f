#include "cli/commands.h"
#include "cli/perf_flags.h"
#include "cli/report/report.h"
#include "common/suggestion.h"
#include "common/text.h"
#include "formats/text/annotation.h"

#define DEFAULT_FUNCTION_COUNT 10
#define MAX_LISTED 5

/* Reads the recording without its filter of functions. */
static struct error *load_profile(struct report_request *request, struct profile **out)
{
	name_vector symbols = request->filter.symbols;

	request->filter.symbols = (name_vector){};
	struct error *error = report_load_profile(request, request->input, out);

	request->filter.symbols = symbols;
	return error;
}

static struct error *explain_absence(struct report_request *request)
{
	const char *wanted = request->filter.symbols.count ? request->filter.symbols.items[0] : "";
	CLEANUP(buffer_deinit) struct buffer similar = {};
	struct suggestion suggestion = { wanted };
	OWNED(profile) profile = NULL;
	size_t count = 0;

	if (*wanted && strcmp(request->input, "-") != 0)
		TRY(load_profile(request, &profile));
	if (!request->has_screen)
		TRY(report_explain_choice(request, request->input));
	if (!*wanted)
		return error_create("no sample is in a function that has a name");
	for (uint32_t id = 0; profile && id < profile->functions.values.count; id++) {
		const char *name = profile_function_text(profile, id).name;

		if (function_name_matches(name, wanted))
			return error_create("'%s' has no samples of its own; report --callees "
					    "shows where they are",
					    wanted);
		suggestion_consider(&suggestion, name);
		if (strcasestr(name, wanted) && count++ < MAX_LISTED)
			buffer_printf(&similar, "%s'%s'", similar.size ? ", " : "it has ", name);
	}
	return suggestion_append(
		&suggestion, error_create("the recording has no function '%s'", wanted),
		similar.size && !similar.failed ? (char *)similar.data
						: "mixprof report lists those that it has");
}

struct error *report_annotate(struct report_request *request, FILE *out)
{
	CLEANUP(annotation_deinit) struct annotation annotation = {};
	struct annotation_options options = { request->has_screen ? NULL : &cli_logger,
					      &request->options.symbolizer,
					      request->prefers_intel };
	OWNED(sink) filter = NULL;

	TRY(filter_stage_create(&request->filter, annotation_sink(&annotation, &options), &filter));
	TRY(report_replay(request, request->input, filter));
	return annotation.functions.count
		       ? text_write_annotation(&annotation, &request->options, out)
		       : explain_absence(request);
}

static struct error *choose_hottest(struct report_request *request)
{
	CLEANUP(table_deinit) struct table table = {};
	OWNED(profile) profile = NULL;
	name_vector *names = &request->filter.symbols;
	double limit = request->options.text.percent_limit;
	struct view view;

	if (strcmp(request->input, "-") == 0)
		return error_create("finding the hottest functions takes a first pass, which a "
				    "pipe does not allow; name a function");
	TRY(load_profile(request, &profile));
	TRY(view_init(&view, profile, &request->options.view));
	TRY(table_init(&table, &view, &TABLE_KEYS_BY_FUNCTION, false));
	vector_for_each(row, &table.rows) {
		const char *name = profile_function_text(profile, row->function).name;

		if (row->cells->self.samples &&
		    profile_function(profile, row->function)->is_named &&
		    names->count < DEFAULT_FUNCTION_COUNT &&
		    column_percent(view.columns, view_weigh(&view, row->cells->self)) >= limit)
			TRY(name_vector_add(names, name, strlen(name)));
	}
	return names->count ? NULL : explain_absence(request);
}

static struct error *annotate(struct report_request *request)
{
	CLEANUP(output_deinit) struct output output = {};

	TRY(output_open(&output, request, (const char *[]){ request->input, NULL }));
	if (!request->filter.symbols.count)
		TRY(choose_hottest(request));
	TRY(report_annotate(request, output.file));
	return output_commit(&output);
}

static struct error *take_operand(struct report_request *request, int argc, char **argv)
{
	request->input = request->input ?: "perf.data";
	if (request->exporter != &text_exporter || request->header)
		return error_create("annotate writes only text, with no header");
	if (optind == argc)
		return NULL;
	optind++;
	TRY(name_vector_add(&request->filter.symbols, argv[optind - 1], strlen(argv[optind - 1])));
	return flags_check_end(argc, argv);
}

static int run(int argc, char **argv)
{
	CLEANUP(report_request_deinit) struct report_request request = {};
	struct error *error = report_parse_flags(argc, argv, "text", &request)
				      ?: take_operand(&request, argc, argv);

	return error ? command_usage_error(error) : cli_exit_status(annotate(&request));
}

#define AT REQUEST_FIELD

static const struct flag flags[] = {
	{ "-s, --symbol NAME", NULL, flag_names, AT(filter.symbols) },
	{ "-M, --disassembler-style att|intel", "(default: att)", flag_choice, AT(prefers_intel) },
	{ "-n, --show-nr-samples", "samples in place of shares", flag_true,
	  AT(options.text.shows_samples) },
	{ "--show-total-period", "their periods", flag_true, AT(options.text.shows_period) },
	{ "-P, --full-paths", NULL, flag_true, AT(options.view.has_full_paths) },
	{ "--percent-limit P", "with no FUNCTION, leave out those below P%", flag_percent,
	  AT(options.text.percent_limit) },
	{ "--weight period|samples", "(default: period)", flag_choice,
	  AT(options.view.counts_samples) },
	{ "--color auto|always|never", "(default: auto)", flag_choice, AT(color) },
	{ "--stdio-color auto|always|never", NULL, flag_choice, AT(color) },
	{},
};

const struct command annotate_command = {
	.name = "annotate",
	.summary = "show a function's source lines and instructions, with their shares",
	.usage = "usage: mixprof annotate [-i FILE] [FLAGS] [FUNCTION]\n\n"
		 "Without a FUNCTION, shows the ten hottest. Shares are of the function's own "
		 "samples.\n"
		 "The instructions of JIT code need record --code.\n\n",
	.run = run,
	.flags = { flags, report_input_flags, report_output_flags, report_filter_flags },
	.perf_flags = { perf_annotate_flags },
};
