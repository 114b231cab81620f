/* Says why a report has less in it than was asked for. */
#include "cli/report/report.h"
#include "common/text.h"

/* A cause is given if it takes the lines from this share of the weight. */
#define NOTABLE_PERCENT 10

enum lineless_cause {
	LINELESS_NATIVE,
	LINELESS_MANAGED,
	LINELESS_KERNEL,
	LINELESS_SUMMED,
	LINELESS_CAUSE_COUNT,
};

static const char *const lineless_advice[LINELESS_CAUSE_COUNT] = {
	[LINELESS_NATIVE] = "no debug information (DWARF) was found for it; build with -g, install "
			    "the debug symbols, or point --symfs at the files that ran",
	[LINELESS_MANAGED] = "the runtime gave none for its JIT code; use record --lines, with "
			     "the PDBs at hand for .NET and Mono",
	[LINELESS_KERNEL] = "mixprof reads no lines for the kernel",
	[LINELESS_SUMMED] = "folded stacks hold only names",
};

static enum lineless_cause cause_of(const struct column *column, struct function_text function)
{
	if (column->first->info.lacks_unit)
		return LINELESS_SUMMED;
	if (function.kind == MODULE_KERNEL)
		return LINELESS_KERNEL;
	return function.kind == MODULE_JIT ? LINELESS_MANAGED : LINELESS_NATIVE;
}

static struct error *explain_lines(const struct view *view)
{
	const struct profile *profile = view->profile;
	const struct column *column = view->columns;
	cleanup_free uint64_t *weights = calloc(profile->functions.values.count, sizeof(*weights));
	struct {
		uint64_t weight;
		uint32_t heaviest; /* of its functions */
	} causes[LINELESS_CAUSE_COUNT] = {};

	TRY_ALLOC(weights);
	vector_for_each(entry, &profile->entries) {
		const struct profile_location *leaf =
			&profile->locations.items[*profile_stack(profile, entry->stack).locations];

		if (!leaf->file)
			weights[leaf->function] += view_entry_weight(view, column, entry);
	}
	for (uint32_t id = 0; id < profile->functions.values.count; id++) {
		__auto_type cause = &causes[cause_of(column, profile_function_text(profile, id))];

		if (!cause->weight || weights[id] > weights[cause->heaviest])
			cause->heaviest = id;
		cause->weight += weights[id];
	}
	for (size_t i = 0; i < LINELESS_CAUSE_COUNT; i++) {
		struct function_text example = profile_function_text(profile, causes[i].heaviest);
		double percent =
			100 * (double)causes[i].weight / (double)max_u64(column->weight, 1);

		if (percent >= NOTABLE_PERCENT)
			log_warning(&cli_logger, "%.0f%% has no source lines, such as %s in %s: %s",
				    percent, example.name, text_base_name(example.module),
				    lineless_advice[i]);
	}
	return NULL;
}

struct error *report_explain_choice(const struct report_request *request, const char *title)
{
	return census_explain(request->census, title, &cli_logger);
}

struct error *report_explain_view(const struct report_request *request, const char *title,
				  const struct view *view, const struct filter *row_filter)
{
	const struct table_keys *keys = &request->options.text.keys;
	OWNED(census) rows = NULL;

	TRY(report_explain_choice(request, title));
	if (row_filter) {
		TRY(census_create(row_filter, &rows));
		TRY(census_count_frames(rows, view->profile));
		TRY(census_explain(rows, title, &cli_logger));
	}
	return table_keys_have(keys, KEY_LINE) || table_keys_have(keys, KEY_FILE)
		       ? explain_lines(view)
		       : NULL;
}
