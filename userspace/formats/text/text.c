/* The report for people: totals, then a table or a tree, then what the runtime did. */
#include "formats/text/answers.h"
#include "profile/build/live.h"
#include "profile/view/labels.h"

#define LABEL_ROWS 10

static void write_origin(struct page *page, const struct profile *profile, const char *title)
{
	struct short_text start =
		format_wall_time(profile->has_wall_time ? profile->first_time : 0);

	page_print(page, STYLE_HEADING, "# %s", title);
	if (profile->stream_count > 1)
		page_print(page, STYLE_PLAIN, " (%u recordings)", profile->stream_count);
	page_print(page, STYLE_PLAIN, ": %s",
		   format_duration(profile->last_time - profile->first_time).text);
	if (*start.text)
		page_print(page, STYLE_PLAIN, " from %s", start.text);
	if (profile->hostname)
		page_print(page, STYLE_PLAIN, " on %s", profile_string(profile, profile->hostname));
	page_end_line(page);
}

static void write_column_total(struct page *page, const struct view *view, size_t index)
{
	static const char *const clocks[COUNTER_UNKNOWN + 1] = {
		[COUNTER_PERF_EVENT] = " on the CPU",
		[COUNTER_OFF_CPU] = " off the CPU",
		[COUNTER_WALL_CLOCK] = " of wall-clock time, running or not",
	};
	const struct column *column = &view->columns[index];

	page_print(page, STYLE_PLAIN, "# %s: %s sample%s", column->name,
		   format_count(column->amount.samples).text,
		   column->amount.samples == 1 ? "" : "s");
	page_total_period(page, column);
	if (column->unit == UNIT_NANOSECONDS && clocks[column->kind])
		page_print(page, STYLE_PLAIN, "%s", clocks[column->kind]);
	for (size_t i = 0; i < view->ratio_count; i++) {
		const struct ratio *ratio = &view->ratios[i];
		double value = ratio_value(ratio, column->amount.period,
					   view->columns[ratio->denominator].amount.period);

		if (ratio->numerator == index && value >= 0)
			page_print(page, STYLE_HEADING, ", %.2f%s", value, ratio->label);
	}
	if (column->whole != column->weight)
		page_print(page, STYLE_PLAIN, " (%.2f%% of all)",
			   column_percent(column, column->weight));
	page_end_line(page);
}

static void write_totals(struct page *page, const struct view *view)
{
	double running = quality_running_share(&view->profile->quality);

	for (size_t i = 0; i < view->column_count; i++)
		write_column_total(page, view, i);
	if (running < 1)
		page_line(page, STYLE_PLAIN,
			  "# Scaled for multiplexing: the counters ran %.1f%% of the time",
			  100 * running);
	if (view->counts_samples)
		page_line(page, STYLE_PLAIN, "# Percentages count samples, not their periods");
}

static void write_time_spent(struct page *page, const struct profile *profile, const char *label,
			     uint64_t time)
{
	uint64_t span = profile->last_time - profile->first_time;

	/* Mono's log has no times for compilations. */
	if (!time)
		return;
	page_print(page, STYLE_PLAIN, ", %s %s", label, format_duration(time).text);
	if (time <= span)
		page_print(page, STYLE_PLAIN, " (%.1f%% of the run)",
			   100 * (double)time / (double)span);
}

static struct error *write_gc(struct page *page, const struct profile *profile)
{
	const struct runtime_summary *runtime = &profile->runtime;
	uint64_t median;
	uint64_t p99;

	TRY(runtime_summary_percentiles(runtime, &median, &p99));
	page_print(page, STYLE_PLAIN, "  GC pauses  %s",
		   format_count(runtime->counts[RUNTIME_GC]).text);
	if (!runtime->counts[RUNTIME_GC]) {
		page_line(page, STYLE_PLAIN, " recorded");
		return NULL;
	}
	write_time_spent(page, profile, "total", runtime->durations[RUNTIME_GC]);
	page_end_line(page);
	page_line(page, STYLE_PLAIN, "             median %s, p99 %s, maximum %s",
		  format_duration(median).text, format_duration(p99).text,
		  format_duration(runtime->longest_pause).text);
	page_print(page, STYLE_PLAIN, "           ");
	for (size_t i = 0; i < GC_GENERATIONS; i++)
		page_print(page, STYLE_PLAIN, "%s generation %zu: %s", i ? "," : " ", i,
			   format_count(runtime->generations[i]).text);
	page_end_line(page);
	return NULL;
}

static void write_event_counts(struct page *page, const struct runtime_summary *runtime)
{
	const char *label = "Events";

	for (int kind = 0; kind < RUNTIME_EVENT_KIND_COUNT; kind++) {
		if (!runtime->counts[kind] || kind == RUNTIME_GC || kind == RUNTIME_JIT ||
		    kind == RUNTIME_HEAP_SIZE || kind == RUNTIME_COUNTER || kind == RUNTIME_LISTED)
			continue;
		page_line(page, STYLE_PLAIN, "  %-11s%-16s%8s", label,
			  runtime_event_kind_name(kind), format_count(runtime->counts[kind]).text);
		label = "";
	}
}

static struct error *write_runtime(struct page *page, const struct profile *profile)
{
	const struct runtime_summary *runtime = &profile->runtime;

	page_end_line(page);
	page_line(page, STYLE_HEADING, "# Runtime");
	TRY(write_gc(page, profile));
	page_print(page, STYLE_PLAIN, "  JIT        %s method%s",
		   format_count(runtime->counts[RUNTIME_JIT]).text,
		   runtime->counts[RUNTIME_JIT] == 1 ? "" : "s");
	/* A runtime reports when a compilation began and ended, whether or not its thread ran. */
	write_time_spent(page, profile, "wall time", runtime->durations[RUNTIME_JIT]);
	page_line(page, STYLE_PLAIN, ", %s of code", format_size(runtime->compiled_bytes).text);
	if (runtime->counts[RUNTIME_HEAP_SIZE])
		page_line(page, STYLE_PLAIN, "  Heap size  peak %s, last %s (pid %d)",
			  format_size(runtime->peak_heap_size).text,
			  format_size(runtime->last_heap_size).text, runtime->heap_pid);
	write_event_counts(page, runtime);
	return NULL;
}

static bool has_label(const struct profile *profile, const char *key)
{
	for (size_t i = 0; i < profile->contexts.values.count; i++) {
		if (*label_set_find(profile_label_set(profile, profile_context(profile, i)->labels),
				    key)
			     .text)
			return true;
	}
	return false;
}

/* Where it was asked is half of the answer. What was allocated, locked or thrown is the rest. */
static struct error *write_label_tables(struct page *page, const struct view *view)
{
	static const char *const keys[] = { TYPE_LABEL, LOCK_LABEL, AGE_LABEL };
	const struct text_options *usual = page->options;
	struct text_options options = *usual;
	struct error *error = NULL;

	if (usual->keys.count || usual->separator || !counter_kind_is_call(view->columns[0].kind))
		return NULL;
	options.row_limit = LABEL_ROWS;
	options.row_filter = NULL;
	page->options = &options;
	for (size_t i = 0; i < ARRAY_SIZE(keys) && !error; i++) {
		if (has_label(view->profile, keys[i]))
			error = table_keys_parse(keys[i], &options.keys)
					?: text_write_table(page, view);
	}
	page->options = usual;
	return error;
}

/* What the program's calls or a tracepoint count is no share of its time. */
static bool is_sampled_work(const struct column *column)
{
	return !counter_kind_is_call(column->kind) && !column->first->info.trace_format &&
	       column->first->info.attr.type != PERF_TYPE_TRACEPOINT &&
	       column->first->info.attr.type != PERF_TYPE_BREAKPOINT;
}

static struct error *write_tables(struct page *page, const struct view *view)
{
	CLEANUP(origins_deinit) struct origins origins = {};
	bool has_answers = view->profile->options.detail & DETAIL_ORIGINS;

	if (has_answers)
		TRY(origins_init(&origins, view));
	if (has_answers && view->columns[0].kind == COUNTER_OFF_CPU)
		return text_write_waits(page, &origins);
	if (has_answers && page->options->keys.count)
		has_answers = false;
	if (has_answers && is_sampled_work(view->columns))
		TRY(text_write_summary(page, &origins));
	TRY(text_write_table(page, view));
	TRY(write_label_tables(page, view));
	if (has_answers && counter_kind_is_call(view->columns[0].kind))
		TRY(text_write_own_code(page, &origins));
	return text_write_hot_stacks(page, view, NULL);
}

static struct error *write_text(const struct view *view, const struct export_options *options,
				FILE *out)
{
	CLEANUP(page_deinit) struct page page = { .out = out, .options = &options->text };

	write_origin(&page, view->profile, options->title);
	write_totals(&page, view);
	TRY(options->text.layout == TEXT_TABLE ? write_tables(&page, view)
					       : text_write_trees(&page, view));
	if (view->profile->runtime.events && !options->text.separator)
		TRY(write_runtime(&page, view->profile));
	return page_finish(&page);
}

const struct exporter text_exporter = {
	.name = "text",
	.extensions = (const char *const[]){ ".txt", NULL },
	.detail = DETAIL_LABELS,
	.write = write_text,
	.write_changed_rows = text_write_difference,
};
