#include <errno.h>
#include <math.h>

#include "cli/commands.h"
#include "cli/diff/side.h"
#include "cli/perf_flags.h"
#include "common/clock.h"

#define EXIT_REGRESSION 3
#define MAX_LISTED_REGRESSIONS 10

struct comparison {
	struct report_request request;
	struct side sides[SIDE_COUNT];
	struct buffer whole;
	struct difference difference;
};

static void comparison_deinit(struct comparison *comparison)
{
	difference_deinit(&comparison->difference);
	buffer_deinit(&comparison->whole);
	side_deinit(&comparison->sides[BEFORE]);
	side_deinit(&comparison->sides[AFTER]);
	report_request_deinit(&comparison->request);
}

/*
 * By default a share is of the chosen processes, so that a neighbour's load cannot move it. The
 * functions that are not chosen stay in the whole, or a chosen one would always have 100%.
 */
static struct error *choose_whole(struct report_request *request, struct buffer *description)
{
	struct filter whole = request->filter;

	request->filter.drops_other_tasks = request->diff_shares != SHARES_ABSOLUTE;
	request->options.view.is_relative = request->diff_shares == SHARES_RELATIVE;
	/* Each side has its own window, which its title gives. */
	whole.since = whole.until = 0;
	whole.times.count = 0;
	if (request->diff_shares != SHARES_RELATIVE)
		whole.modules.count = whole.symbols.count = 0;
	if (request->diff_shares == SHARES_ABSOLUTE)
		whole = (struct filter){ .cpus = whole.cpus, .services = whole.services };

	CLEANUP(buffer_deinit) struct buffer flags = {};

	filter_describe(&whole, &flags);
	TRY_ALLOC(!flags.failed);
	if (flags.size)
		buffer_printf(description, "the samples of %s", (const char *)flags.data);
	else
		buffer_printf(description, "all samples on each side, in every process");
	return description->failed ? error_no_memory() : NULL;
}

static struct error *open_output(const struct comparison *comparison, struct output *output)
{
	CLEANUP(vector_deinit) VECTOR(const char *) inputs = {};

	for (size_t side = 0; side < SIDE_COUNT; side++) {
		vector_for_each(path, &comparison->sides[side].paths)
			TRY_ALLOC(vector_push(&inputs, *path));
	}
	TRY_ALLOC(vector_push(&inputs, NULL));
	return output_open(output, &comparison->request, inputs.items);
}

static struct error *find_difference(struct comparison *comparison)
{
	const struct report_request *request = &comparison->request;
	const struct text_options *text = &request->options.text;
	const struct side *sides = comparison->sides;
	struct difference_options options = {
		.keys = &text->keys,
		.by_total = text->orders_by_total,
		.ignores_totals = text->hides_totals,
		.has_limit = request->fail_above >= 0,
		.limit = request->fail_above,
		.whole = (const char *)comparison->whole.data,
	};
	struct runs runs[SIDE_COUNT];

	for (size_t side = 0; side < SIDE_COUNT; side++)
		runs[side] = (struct runs){ sides[side].views.items, sides[side].views.count };
	TRY(difference_init(&comparison->difference, runs, &options));
	for (size_t side = 0; options.has_limit && side < SIDE_COUNT; side++) {
		const struct difference_side *found = comparison->difference.sides;

		/* A chosen function may be new or gone, but not missing from both. */
		if (!found[side].run_count || !(found[BEFORE].samples || found[AFTER].samples))
			return error_create("--fail-above has no samples to judge in %s",
					    (const char *)sides[side].title.data);
	}
	return NULL;
}

static struct error *write_difference(struct comparison *comparison, FILE *out)
{
	struct report_request *request = &comparison->request;
	const struct exporter *exporter = request->exporter;
	struct side *sides = comparison->sides;
	const struct view *before;
	const struct view *after;

	request->options.baseline_title = (const char *)sides[BEFORE].title.data;
	request->options.title = (const char *)sides[AFTER].title.data;
	if (exporter->write_changed_rows)
		return exporter->write_changed_rows(&comparison->difference, &request->options,
						    out);
	TRY(side_merge(&sides[BEFORE], request, &before));
	TRY(side_merge(&sides[AFTER], request, &after));
	return exporter->write_difference(before, after, &request->options, out);
}

static void print_qualities(const struct side *side, const char *label)
{
	for (size_t i = 0; i < side->profiles.count; i++) {
		log_warning(&cli_logger, "%s:%s%s", label, side->profiles.count > 1 ? " " : "",
			    side->profiles.count > 1 ? side->paths.items[i] : "");
		cli_print_quality(&side->profiles.items[i]->quality);
	}
}

static void print_regressions(const struct difference *difference)
{
	size_t count = 0;

	vector_for_each(row, &difference->rows) {
		const struct share_change *change =
			row->self.is_regression ? &row->self : &row->total;

		if (change->is_regression && count++ < MAX_LISTED_REGRESSIONS)
			log_warning(
				&cli_logger,
				"regression: %s grew by %.2f points (noise %.2f), from %.2f%% to "
				"%.2f%%%s",
				row->name, change->change, change->noise, change->shares[BEFORE],
				change->shares[AFTER],
				change == &row->total ? " with its callees" : "");
	}
	if (count > MAX_LISTED_REGRESSIONS)
		log_warning(&cli_logger, "and %zu more regressions",
			    count - MAX_LISTED_REGRESSIONS);
}

/* A pass must not promise more than the samples can show. */
static void print_doubts(const struct difference *difference)
{
	double noise = 0;

	vector_for_each(row, &difference->rows)
		noise = fmax(noise,
			     fmax(row->self.noise,
				  difference->options.ignores_totals ? 0 : row->total.noise));
	if (noise > difference->options.limit && !difference->regression_count)
		log_warning(
			&cli_logger,
			"the noise is up to %.1f points, so a growth of just over %g could pass; "
			"record for longer, or with a higher -F",
			noise, difference->options.limit);
	if (difference->unnamed_count)
		log_warning(&cli_logger,
			    "%zu rows that grew were not judged, since they have no name and their "
			    "offsets are not in the baseline; keep the symbols, or use --sort dso",
			    difference->unnamed_count);
}

static struct error *compare(struct comparison *comparison)
{
	CLEANUP(output_deinit) struct output output = {};
	struct report_request *request = &comparison->request;
	struct side *sides = comparison->sides;

	TRY(choose_whole(request, &comparison->whole));
	TRY(side_find_runs(&sides[BEFORE]));
	TRY(side_find_runs(&sides[AFTER]));
	TRY(open_output(comparison, &output));
	TRY(side_load(&sides[BEFORE], request));
	TRY(side_load(&sides[AFTER], request));
	TRY(table_keys_check(&request->options.text.keys, &request->filter));
	TRY(sides_match_threads(sides));
	TRY(sides_match_events(sides));
	if (request->exporter->write_changed_rows || request->fail_above >= 0)
		TRY(find_difference(comparison));
	TRY(write_difference(comparison, output.file));
	TRY(output_commit(&output));
	if (!request->is_quiet) {
		print_qualities(&sides[BEFORE], "before");
		print_qualities(&sides[AFTER], "after");
	}
	if (comparison->difference.options.has_limit) {
		print_doubts(&comparison->difference);
		print_regressions(&comparison->difference);
	}
	return NULL;
}

/* The window of the same length that comes just before. */
static struct time_span window_before(struct time_span window)
{
	uint64_t end = window.until ?: clock_read(CLOCK_REALTIME);
	uint64_t length = end - min_u64(end, window.since);

	return (struct time_span){ window.since - min_u64(length, window.since), window.since };
}

static struct error *choose_sides(const struct report_request *request, size_t count,
				  char *const *operands, struct side *before, struct side *after)
{
	static char *const defaults[] = { "perf.data.old", "perf.data" };
	bool has_baseline = request->baseline.since || request->baseline.until;

	if (count && request->input)
		return error_create("diff compares two recordings, or two windows of one");
	if (!count) {
		operands = request->input ? (char *const *)&request->input : defaults;
		count = request->input ? 1 : ARRAY_SIZE(defaults);
	}
	*after = (struct side){ operands + count - 1,
				1,
				{ request->filter.since, request->filter.until } };
	*before = (struct side){ operands, max_u64(count - 1, 1),
				 has_baseline ? request->baseline : after->window,
				 count > 1 && !has_baseline };
	if (count > 1 || has_baseline)
		return NULL;
	if (!after->window.since)
		return error_create("name a second recording, or a window with --since");
	before->window = window_before(after->window);
	return NULL;
}

static struct error *check_flags(const struct report_request *request)
{
	if (!request->exporter->write_difference && !request->exporter->write_changed_rows)
		return error_create("the %s format cannot show a difference",
				    request->exporter->name);
	if (table_keys_have(&request->options.text.keys, KEY_TIME))
		return error_create("two sides have no times in common; use report --sort time");
	return NULL;
}

static int run(int argc, char **argv)
{
	CLEANUP(comparison_deinit) struct comparison comparison = {};
	struct report_request *request = &comparison.request;
	struct error *error =
		report_parse_flags(argc, argv, "text", request) ?: check_flags(request);

	if (!error)
		error = choose_sides(request, argc - optind, argv + optind,
				     &comparison.sides[BEFORE], &comparison.sides[AFTER]);
	if (error)
		return command_usage_error(error);
	error = compare(&comparison);
	if (error)
		return error->code == ENOKEY ? command_usage_error(error) : cli_exit_status(error);
	return comparison.difference.regression_count ? EXIT_REGRESSION : EXIT_SUCCESS;
}

static struct error *parse_shares(const struct flag_use *use)
{
	TRY(flag_choice(use));
	*(enum diff_shares *)use->field += SHARES_ABSOLUTE;
	return NULL;
}

static const struct flag flags[] = {
	{ "--fail-above POINTS", "exit with 3 if a share grew by more, and beyond its noise",
	  flag_percent, REQUEST_FIELD(fail_above) },
	{ "--percentage absolute|relative",
	  "of all samples, or of those that were chosen\n(default: of the chosen processes)",
	  parse_shares, REQUEST_FIELD(diff_shares) },
	{},
};

const struct command diff_command = {
	.name = "diff",
	.summary = "compare two recordings, or two windows of time",
	.usage = "usage: mixprof diff [FLAGS] [BEFORE... AFTER]   (default: perf.data.old "
		 "perf.data)\n"
		 "       mixprof diff [FLAGS] DIR --since WHEN [--until WHEN]\n\n"
		 "Functions are matched by name. Each gets the change in its share, the noise in\n"
		 "that change, and the change in its weight, for the first event that both sides\n"
		 "have. A side may be folded stacks, a pprof file, or a folder of runs.\n\n",
	.run = run,
	.perf_flags = { perf_diff_flags },
	.flags = { report_diff_short_flags, report_output_flags, report_diff_flags, flags,
		   report_weight_flags, report_table_flags, report_filter_flags },
	.unlisted_flags = report_all_flags,
};
