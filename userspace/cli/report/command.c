#include "cli/report/report.h"

#include <errno.h>

#include "cli/commands.h"
#include "cli/perf_flags.h"
#include "cli/report/sources.h"

static struct error *stream(struct report_request *request, struct output *output)
{
	CLEANUP(quality_deinit) struct quality quality = {};
	OWNED(sink) writer = NULL;
	OWNED(sink) counter = NULL;
	OWNED(sink) filter = NULL;

	TRY(request->exporter->create_sink(&request->options, output->file, &writer));
	TRY(quality_stage_create(&quality, writer, &counter));
	TRY(filter_stage_create(&request->filter, counter, &filter));
	if (request->exporter->complete) {
		vector_for_each(input, &request->inputs)
			TRY(report_replay(request, *input, filter));
		TRY(request->exporter->complete(writer));
	} else {
		TRY(report_replay(request, request->input, filter));
	}
	TRY(table_keys_check(&request->options.text.keys, &request->filter));
	TRY(report_explain_choice(request, request->input));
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

static struct error *aggregate(struct report_request *request, struct output *output)
{
	CLEANUP(filter_deinit) struct filter row_filter = {};
	OWNED(profile) profile = NULL;
	struct view view;

	report_plan_answers(request);
	if (filters_rows(request)) {
		row_filter.modules = request->filter.modules;
		row_filter.symbols = request->filter.symbols;
		request->filter.modules = request->filter.symbols = (name_vector){};
	}
	TRY(report_load_profile(request, request->input, &profile));
	TRY(table_keys_check(&request->options.text.keys, &request->filter));
	TRY(view_init(&view, profile, &request->options.view));
	TRY(report_explain_view(request, request->input, &view, &row_filter));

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
	CLEANUP(buffer_deinit) struct buffer title = {};

	request->options.title = request->input;
	if (request->inputs.count > 1 && report_is_folder(request->inputs.items[0])) {
		buffer_printf(&title, "%s and %zu more", request->inputs.items[0],
			      request->inputs.count - 1);
		TRY_ALLOC(!title.failed);
		request->options.title = (const char *)title.data;
	}
	if (request->is_interactive)
		return report_browse(request);
	TRY_ALLOC(vector_reserve(&request->inputs, request->inputs.count + 1));
	request->inputs.items[request->inputs.count] = NULL;
	TRY(output_open(&output, request, (const char *const *)request->inputs.items));
	request->header_out = request->header ? output.file : NULL;
	if (request->header == HEADER_ONLY) {
		TRY(report_replay(request, request->input, NULL));
		return output_commit(&output);
	}
	return request->exporter->create_sink ? stream(request, &output)
					      : aggregate(request, &output);
}

static struct error *take_operands(struct report_request *request, int argc, char **argv)
{
	/* A pattern such as hosts/web-* gives further folders. */
	while (!request->input ||
	       (optind < argc && (request->exporter->complete || report_is_folder(argv[optind])))) {
		request->input = optind < argc ? argv[optind++] : "perf.data";
		TRY_ALLOC(vector_push(&request->inputs, strdup(request->input)) &&
			  request->inputs.items[request->inputs.count - 1]);
	}
	return flags_check_end(argc, argv);
}

static int report_run(int argc, char **argv, const char *format)
{
	CLEANUP(report_request_deinit) struct report_request request = {};
	struct error *error = report_parse_flags(argc, argv, format, &request);

	if (error)
		return command_usage_error(error);
	if (request.baseline.since || request.baseline.until)
		return command_usage_error(error_create("only diff has a baseline"));
	if (!request.exporter->write && !request.exporter->create_sink)
		return command_usage_error(
			error_create("only diff writes %s", request.exporter->name));
	error = take_operands(&request, argc, argv);
	if (error)
		return command_usage_error(error);
	error = report(&request);
	return error && error->code == ENOKEY ? command_usage_error(error) : cli_exit_status(error);
}

static int run_report(int argc, char **argv)
{
	return report_run(argc, argv, "text");
}

static int run_script(int argc, char **argv)
{
	return report_run(argc, argv, "script");
}

const struct command report_command = {
	.name = "report",
	.summary = "show a recording as a table or a tree, or export it",
	.usage = "usage: mixprof report [-i FILE] [-o FILE] [FLAGS]\n\n",
	.run = run_report,
	.flags = { report_input_flags, report_output_flags, report_weight_flags,
		   report_export_flags, report_filter_flags, report_table_flags, report_text_flags,
		   report_mode_flags },
	.perf_flags = { perf_report_flags, perf_reading_flags, perf_browser_flags },
	.unlisted_flags = report_all_flags,
};

const struct command script_command = {
	.name = "script",
	.summary = "print every sample with its stack, as perf script does",
	.usage = "usage: mixprof script [-i FILE] [-o FILE] [FLAGS]\n\n",
	.run = run_script,
	.flags = { report_input_flags, report_output_flags, report_script_flags,
		   report_filter_flags },
	.perf_flags = { perf_script_flags, perf_reading_flags },
	.unlisted_flags = report_all_flags,
};
