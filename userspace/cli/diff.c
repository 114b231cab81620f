#include <errno.h>

#include "cli/commands.h"
#include "cli/perf_flags.h"
#include "cli/report/report.h"
#include "common/clock.h"

struct side {
	const char *path;
	struct time_span window;
	struct buffer title;
	struct profile *profile;
	struct view view;
};

static void side_deinit(struct side *side)
{
	buffer_deinit(&side->title);
	profile_destroy(side->profile);
}

static void append_moment(struct buffer *title, const char *word, uint64_t moment)
{
	time_t seconds = moment / SECOND;
	struct tm local;
	char text[32];

	if (moment && localtime_r(&seconds, &local) &&
	    strftime(text, sizeof(text), "%F %T", &local))
		buffer_printf(title, " %s %s", word, text);
}

static struct error *load(struct report_request *request, struct side *side)
{
	buffer_printf(&side->title, "%s", side->path);
	append_moment(&side->title, "from", side->window.since);
	append_moment(&side->title, "until", side->window.until);
	TRY_ALLOC(!side->title.failed);
	request->filter.since = side->window.since;
	request->filter.until = side->window.until;
	TRY(report_load_profile(request, side->path, &side->profile));
	struct error *error = view_init(&side->view, side->profile, &request->options.view);

	return error ? error_wrap(error, "%s", side->path) : NULL;
}

/* Modifiers aside: "cycles" and "cycles:u" compare. */
static bool are_comparable(const struct column *a, const struct column *b)
{
	size_t length = strcspn(a->name, ":");

	if (a->first->info.attr.type == PERF_TYPE_TRACEPOINT)
		return strcmp(a->name, b->name) == 0;
	return strcspn(b->name, ":") == length && strncmp(a->name, b->name, length) == 0;
}

static void keep_only_column(struct view *view, size_t index)
{
	view->columns[0] = view->columns[index];
	view->column_count = 1;
	view->ratio_count = 0;
}

/* Leaves each view with the first event that they share. */
static struct error *match_events(struct side *before, struct side *after)
{
	const struct column *first = before->view.columns;
	const struct column *second = after->view.columns;

	for (size_t i = 0; i < before->view.column_count; i++) {
		for (size_t j = 0; j < after->view.column_count; j++) {
			if (are_comparable(&first[i], &second[j])) {
				keep_only_column(&before->view, i);
				keep_only_column(&after->view, j);
				return NULL;
			}
		}
	}
	if (!before->view.counts_samples &&
	    (first->unit != second->unit || !counter_unit_name_or(first->unit, NULL)))
		return error_create("cannot compare %s in %s with %s in %s; record the same event, "
				    "or give --weight samples",
				    first->name, before->path, second->name, after->path);
	keep_only_column(&before->view, 0);
	keep_only_column(&after->view, 0);
	return NULL;
}

static struct error *compare(struct report_request *request, struct side *before,
			     struct side *after)
{
	CLEANUP(output_deinit) struct output output = {};

	TRY(output_open(&output, request, (const char *[]){ before->path, after->path, NULL }));
	TRY(load(request, before));
	TRY(load(request, after));
	TRY(table_keys_check(&request->options.text.keys, &request->filter));
	TRY(match_events(before, after));
	request->options.baseline_title = (const char *)before->title.data;
	request->options.title = (const char *)after->title.data;
	TRY(request->exporter->write_difference(&before->view, &after->view, &request->options,
						output.file));
	TRY(output_commit(&output));
	if (!request->is_quiet) {
		log_warning(&cli_logger, "before:");
		cli_print_quality(&before->profile->quality);
		log_warning(&cli_logger, "after:");
		cli_print_quality(&after->profile->quality);
	}
	return NULL;
}

static struct error *choose_sides(const struct report_request *request, int count, char **operands,
				  struct side *before, struct side *after)
{
	bool has_baseline = request->baseline.since || request->baseline.until;
	const char *only = count == 1 ? operands[0] : request->input;

	if (count + (request->input ? 2 : 0) > 2)
		return error_create("diff compares two recordings, or two windows of one");
	after->window = (struct time_span){ request->filter.since, request->filter.until };
	before->window = has_baseline ? request->baseline : after->window;
	before->path = count == 2 ? operands[0] : only ? only : "perf.data.old";
	after->path = count == 2 ? operands[1] : only ? only : "perf.data";
	if (!only || has_baseline)
		return NULL;
	if (!after->window.since)
		return error_create("name a second recording, or a window with --since");
	uint64_t end = after->window.until ? after->window.until : clock_read(CLOCK_REALTIME);
	uint64_t length = end - min_u64(end, after->window.since);

	before->window =
		(struct time_span){ after->window.since - min_u64(length, after->window.since),
				    after->window.since };
	return NULL;
}

static int run(int argc, char **argv)
{
	CLEANUP(report_request_deinit) struct report_request request = {};
	CLEANUP(side_deinit) struct side before = {};
	CLEANUP(side_deinit) struct side after = {};
	struct error *error = report_parse_flags(argc, argv, "text", &request);

	if (!error && !request.exporter->write_difference)
		error = error_create("the %s format cannot show a difference",
				     request.exporter->name);
	if (!error)
		error = choose_sides(&request, argc - optind, argv + optind, &before, &after);
	if (error)
		return command_usage_error(error);
	error = compare(&request, &before, &after);
	return error && error->code == ENOKEY ? command_usage_error(error) : cli_exit_status(error);
}

const struct command diff_command = {
	.name = "diff",
	.summary = "compare two recordings, or two windows of time",
	.usage =
		"usage: mixprof diff [FLAGS] [BEFORE AFTER]   (default: perf.data.old perf.data)\n"
		"       mixprof diff [FLAGS] DIR --since WHEN [--until WHEN]\n\n"
		"Functions are matched by name. Each gets the change in its share and its weight,\n"
		"for the first event that both sides have.\n\n",
	.run = run,
	.perf_flags = { perf_diff_flags },
	.flags = { report_diff_short_flags, report_output_flags, report_diff_flags,
		   report_weight_flags, report_table_flags, report_filter_flags },
	.unlisted_flags = report_all_flags,
};
