/* The report for programs. docs/reports.md lists its members. */
#include "formats/json.h"

#include <math.h>

#include "formats/comparison/json.h"
#include "formats/json_answers.h"
#include "profile/view/labels.h"
#include "profile/view/time_step.h"

void json_quality(struct json_writer *json, const struct quality *quality)
{
	struct shortfall shortfalls[MAX_SHORTFALLS];
	size_t count = quality_shortfalls(quality, shortfalls);

	json_number(json, "samples", quality->samples);
	json_number(json, "lost", quality_lost(quality));
	json_number(json, "throttled", quality->tallies[TALLY_THROTTLED]);
	json_number(json, "truncated", quality_truncated(quality));
	json_number(json, "unnamed", quality_unnamed(quality));
	json_number(json, "guessed", quality->guessed);
	json_number(json, "ambiguous", quality->ambiguous);
	json_number(json, "unwound_in_kernel", quality->unwound_in_kernel);
	json_number(json, "selected", quality->tallies[TALLY_SELECTED]);
	json_number(json, "left_out", quality->tallies[TALLY_LEFT_OUT]);
	json_real(json, "running_share", quality_running_share(quality));
	json_open(json, "shortfalls", '[');
	for (const struct shortfall *item = shortfalls; item < shortfalls + count; item++) {
		json_open(json, NULL, '{');
		json_string(json, "kind", item->kind);
		json_number(json, "count", item->count);
		json_string(json, "cause", item->cause);
		json_string(json, "remedy", item->remedy);
		if (item->example)
			json_string(json, "example", item->example);
		if (item->runtime) {
			json_string(json, "runtime", runtime_id_name(item->runtime));
			json_number(json, "runtime_samples",
				    quality->runtime_samples[item->runtime]);
		}
		json_close(json, '}');
	}
	json_close(json, ']');
	json_open(json, "notices", '[');
	vector_for_each(notice, &quality->notices.values)
		json_string(json, NULL, notice->data);
	json_close(json, ']');
}

static struct error *write_gc(struct json_writer *json, const struct runtime_summary *runtime)
{
	uint64_t median;
	uint64_t p99;

	TRY(runtime_summary_percentiles(runtime, &median, &p99));
	json_open(json, "gc", '{');
	json_number(json, "count", runtime->counts[RUNTIME_GC]);
	json_number(json, "total_ns", runtime->durations[RUNTIME_GC]);
	json_number(json, "median_ns", median);
	json_number(json, "p99_ns", p99);
	json_number(json, "max_ns", runtime->longest_pause);
	json_open(json, "generations", '[');
	for (size_t i = 0; i < GC_GENERATIONS; i++)
		json_number(json, NULL, runtime->generations[i]);
	json_close(json, ']');
	json_close(json, '}');
	return NULL;
}

struct error *json_runtime(struct json_writer *json, const struct runtime_summary *runtime)
{
	if (!runtime->events)
		return NULL;
	json_open(json, "runtime", '{');
	TRY(write_gc(json, runtime));
	json_open(json, "jit", '{');
	json_number(json, "count", runtime->counts[RUNTIME_JIT]);
	json_number(json, "total_ns", runtime->durations[RUNTIME_JIT]);
	json_number(json, "code_bytes", runtime->compiled_bytes);
	json_close(json, '}');
	if (runtime->counts[RUNTIME_HEAP_SIZE]) {
		json_open(json, "heap", '{');
		json_signed(json, "pid", runtime->heap_pid);
		json_number(json, "peak_bytes", runtime->peak_heap_size);
		json_number(json, "last_bytes", runtime->last_heap_size);
		json_close(json, '}');
	}
	json_open(json, "counts", '{');
	for (int kind = 0; kind < RUNTIME_EVENT_KIND_COUNT; kind++)
		json_number(json, runtime_event_kind_name(kind), runtime->counts[kind]);
	json_close(json, '}');
	json_close(json, '}');
	return NULL;
}

static void write_event(struct json_writer *json, const struct profile_event *event)
{
	json_open(json, NULL, '{');
	json_string(json, "name", event->info.name);
	json_number(json, "samples", event->shown.samples);
	json_number(json, "period", event->shown.period);
	json_string(json, "kind", counter_kind_name(event->info.kind));
	json_string(json, "unit", counter_unit_name_or(event->info.unit, "count"));
	json_string(json, "period_unit", counter_unit_name(event->info.unit));
	if (event->info.kind == COUNTER_WALL_CLOCK || event->info.kind == COUNTER_OFF_CPU)
		json_bool(json, counter_kind_name(event->info.kind), true);
	json_close(json, '}');
}

static void write_events(struct json_writer *json, const struct view *view,
			 const struct view_options *options)
{
	bool shows_all = !options->events && options->time == VIEW_ALL_EVENTS;
	uint64_t shown = 0;

	for (size_t i = 0; i < view->column_count; i++)
		shown |= view->columns[i].events;
	json_open(json, "events", '[');
	for (size_t id = 0; id < view->profile->events.count; id++) {
		const struct profile_event *event = &view->profile->events.items[id];

		if (shown >> id & 1 || (shows_all && event->info.role != ROLE_DUMMY))
			write_event(json, event);
	}
	json_close(json, ']');
}

/* Of the row's own samples, or of the whole run if `row` is NULL. */
static void write_ratios(struct json_writer *json, const struct view *view,
			 const struct table_row *row, size_t column)
{
	for (size_t i = 0; i < view->ratio_count; i++) {
		const struct ratio *ratio = &view->ratios[i];

		if (ratio->numerator != column || (row && !view_ratio_is_per_function(view, ratio)))
			continue;
		double value = row ? ratio_value(ratio, row->cells[column].self.period,
						 row->cells[ratio->denominator].self.period)
				   : ratio_value(ratio, view->columns[column].amount.period,
						 view->columns[ratio->denominator].amount.period);

		json_real(json, ratio->key, value < 0 ? NAN : value);
	}
}

static void write_columns(struct json_writer *json, const struct view *view)
{
	json_string(json, "weight", view->counts_samples ? "samples" : "period");
	json_open(json, "columns", '[');
	for (size_t i = 0; i < view->column_count; i++) {
		json_open(json, NULL, '{');
		json_string(json, "name", view->columns[i].name);
		json_string(json, "period_unit", counter_unit_name(view->columns[i].unit));
		json_number(json, "total", view->columns[i].weight);
		write_ratios(json, view, NULL, i);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void write_cell(struct json_writer *json, const struct view *view,
		       const struct table_cell *cell)
{
	json_number(json, "self", view_weigh(view, cell->self));
	json_number(json, "total", view_weigh(view, cell->total));
	json_number(json, "self_samples", cell->self.samples);
	json_number(json, "total_samples", cell->total.samples);
}

static void write_label(struct json_writer *json, struct label label)
{
	if (label.is_number)
		json_signed(json, label.key, strtoll(label.text, NULL, 10));
	else
		json_string(json, label.key, *label.text ? label.text : NULL);
}

/* In an object of their own, so that no key of a user's can clash with one of the report's. */
static void write_row_labels(struct json_writer *json, const struct table *table,
			     const struct table_row *row)
{
	const struct profile *profile = table->view->profile;
	struct label_storage storage;

	json_open(json, "labels", '{');
	for (size_t i = 0; i < table->keys.count; i++) {
		if (table->keys.items[i] == KEY_LABEL)
			write_label(json,
				    context_label(profile, profile_context(profile, row->context),
						  table->keys.labels[i], &storage));
	}
	json_close(json, '}');
}

/* Each distinct set of stored labels, with its weight in the first column. */
static struct error *write_label_sets(struct json_writer *json, const struct view *view)
{
	const struct profile *profile = view->profile;
	cleanup_free struct amount *sums = calloc(profile->strings.values.count, sizeof(*sums));

	TRY_ALLOC(sums);
	vector_for_each(entry, &profile->entries)
		amount_add(&sums[profile_context(profile, entry->context)->labels],
			   view_amount(view, view->columns, entry->event, entry->amount));
	json_open(json, "label_sets", '[');
	for (uint32_t id = 1; id < profile->strings.values.count; id++) {
		struct label_set labels = profile_label_set(profile, id);

		if (!sums[id].samples)
			continue;
		json_open(json, NULL, '{');
		json_open(json, "labels", '{');
		for (struct label label; label_set_next(&labels, &label);)
			write_label(json, label);
		json_close(json, '}');
		json_number(json, "samples", sums[id].samples);
		json_number(json, "period", sums[id].period);
		json_close(json, '}');
	}
	json_close(json, ']');
	return NULL;
}

static void write_key(struct json_writer *json, const struct table *table,
		      const struct table_row *row, size_t index)
{
	static const char *const kinds[] = {
		[MODULE_NATIVE] = "native", [MODULE_KERNEL] = "kernel", [MODULE_JIT] = "managed"
	};
	const struct profile *profile = table->view->profile;
	const char *name = table_key_name(&table->keys, index);
	struct label_storage storage;
	const struct profile_context *context = profile_context(profile, row->context);
	const struct profile_location *location = &profile->locations.items[row->location];
	struct function_text function = profile_function_text(profile, row->function);

	switch (table->keys.items[index]) {
	case KEY_COMM:
	case KEY_CGROUP:
	case KEY_CONTAINER:
		return json_string(json, name,
				   context_label(profile, context, name, &storage).text);
	case KEY_LABEL:
		return;
	case KEY_PID:
		json_signed(json, "pid", context->pid);
		return json_string(json, "process", profile_string(profile, context->process_name));
	case KEY_TID:
		json_signed(json, "tid", context->tid);
		return json_string(json, "thread", profile_string(profile, context->thread_name));
	case KEY_CPU:
		return json_signed(json, "cpu", context->cpu);
	case KEY_TIME:
		if (profile->has_wall_time)
			json_number(json, "time_unix_ns",
				    time_step_start(profile, context) + profile->clock_offset);
		json_number(json, "step_ns", profile->options.time_step);
		return json_number(json, "time_ns", time_step_start(profile, context));
	case KEY_MODULE:
		json_string(json, "module", function.module);
		return json_string(json, "kind", kinds[function.kind]);
	case KEY_RUNTIME:
		return json_string(json, "runtime", function_language(function));
	case KEY_FILE:
		return json_string(json, "srcfile", profile_string(profile, location->file));
	case KEY_LINE:
		json_string(json, "file", profile_string(profile, location->file));
		return json_number(json, "line", location->line);
	default:
		return json_string(json, "name", function.name);
	}
}

static void write_row(struct json_writer *json, const struct table *table,
		      const struct table_row *row)
{
	const struct view *view = table->view;

	json_open(json, NULL, '{');
	for (size_t i = 0; i < table->keys.count; i++)
		write_key(json, table, row, i);
	if (table_keys_have(&table->keys, KEY_LABEL))
		write_row_labels(json, table, row);
	write_cell(json, view, row->cells);
	if (view->column_count > 1) {
		json_open(json, "columns", '[');
		for (size_t i = 0; i < view->column_count; i++) {
			json_open(json, NULL, '{');
			json_string(json, "name", view->columns[i].name);
			write_cell(json, view, &row->cells[i]);
			write_ratios(json, view, row, i);
			json_close(json, '}');
		}
		json_close(json, ']');
	}
	json_close(json, '}');
}

static struct error *write_table(struct json_writer *json, const char *key, const struct view *view,
				 const struct table_keys *keys, bool by_total)
{
	CLEANUP(table_deinit) struct table table = {};

	TRY(table_init(&table, view, keys, by_total));
	json_open(json, key, '[');
	vector_for_each(row, &table.rows)
		write_row(json, &table, row);
	json_close(json, ']');
	return NULL;
}

static struct error *write_json(const struct view *view, const struct export_options *options,
				FILE *out)
{
	static const struct table_keys by_function = { { KEY_FUNCTION, KEY_MODULE }, .count = 2 };
	const struct profile *profile = view->profile;
	const struct text_options *text = &options->text;
	struct json_writer json = { .out = out, .indented_depth = 2 };

	json_open(&json, NULL, '{');
	json_number(&json, "version", JSON_REPORT_VERSION);
	write_events(&json, view, &options->view);
	json_quality(&json, &profile->quality);
	if (profile->has_wall_time && profile->first_time)
		json_number(&json, "start_unix_ns", profile->first_time);
	json_number(&json, "duration_ns", profile->last_time - profile->first_time);
	TRY(json_runtime(&json, &profile->runtime));
	write_columns(&json, view);
	TRY(write_label_sets(&json, view));
	if (profile->options.detail & DETAIL_ORIGINS)
		TRY(json_answers(&json, view, &text->keys));
	TRY(write_table(&json, "functions", view, &by_function, text->orders_by_total));
	if (text->keys.count)
		TRY(write_table(&json, "rows", view, &text->keys, text->orders_by_total));
	json_close(&json, '}');
	return NULL;
}

const struct exporter json_exporter = {
	.name = "json",
	.extensions = (const char *const[]){ ".json", NULL },
	.detail = DETAIL_LABELS,
	.write = write_json,
	.write_changed_rows = json_write_difference,
};
