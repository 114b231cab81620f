#include "formats/heap_report.h"

#include "common/text.h"
#include "formats/json_writer.h"
#include "formats/text/page.h"

#define JSON_HEAP_VERSION 1
#define FIGURE_WIDTH 13

static void write_origin(struct page *page, const char *title, const struct heap_graph *graph,
			 struct heap_amount total)
{
	page_print(page, STYLE_HEADING, "# %s", title);
	page_print(page, STYLE_PLAIN, ": %s objects, %s", format_count(total.objects).text,
		   format_size(total.bytes).text);
	if (graph->wall_time)
		page_print(page, STYLE_PLAIN, ", at %s", format_wall_time(graph->wall_time).text);
	page_end_line(page);
	if (*graph->shortfall)
		page_line(page, STYLE_HOT, "# This snapshot is incomplete: %s", graph->shortfall);
}

static void write_figure(struct page *page, struct short_text (*format)(uint64_t), uint64_t now,
			 uint64_t before, bool is_change)
{
	char text[sizeof(struct short_text) + 1];

	snprintf(text, sizeof(text), "%s%s",
		 !is_change || now == before ? ""
		 : now > before              ? "+"
					     : "-",
		 format(is_change ? max_u64(now, before) - min_u64(now, before) : now).text);
	page_print(page, STYLE_PLAIN, "%*s", FIGURE_WIDTH, text);
}

static void write_types(struct page *page, const struct heap_report *report)
{
	const struct heap_type *total = &report->types->total;
	double least = page->options->percent_limit / 100 *
		       (double)max_u64(total->now.bytes, total->before.bytes);
	bool is_change = report->earlier;
	size_t hidden = 0;

	page_end_line(page);
	page_print(page, STYLE_HEADING, "#%*s%*s%*s", FIGURE_WIDTH - 1, "Objects", FIGURE_WIDTH,
		   "Bytes", FIGURE_WIDTH, "Retained");
	if (is_change)
		page_print(page, STYLE_HEADING, "%*s", FIGURE_WIDTH, "Objects now");
	page_line(page, STYLE_HEADING, "  Type");
	vector_for_each(row, &report->types->rows) {
		if (is_change && row->now.objects == row->before.objects &&
		    row->now.bytes == row->before.bytes &&
		    row->now.retained == row->before.retained)
			continue;
		if (!is_change && (double)row->now.retained < least) {
			hidden++;
			continue;
		}
		write_figure(page, format_count, row->now.objects, row->before.objects, is_change);
		write_figure(page, format_size, row->now.bytes, row->before.bytes, is_change);
		write_figure(page, format_size, row->now.retained, row->before.retained, is_change);
		if (is_change)
			write_figure(page, format_count, row->now.objects, 0, false);
		page_line(page, STYLE_MANAGED, "  %s", row->name);
	}
	if (hidden)
		page_line(page, STYLE_FAINT,
			  "# %s more that retain under %g%%; see --percent-limit",
			  format_count(hidden).text, page->options->percent_limit);
}

/* A field's name says more than that of the group above it. */
static uint32_t next_step(const heap_path_vector *paths, uint32_t step)
{
	return text_starts_with(paths->items[step].name, HEAP_STATIC_PREFIX)
		       ? 0
		       : paths->items[step].parent;
}

static void write_paths(struct page *page, const struct heap_report *report)
{
	const u32_vector *chosen = report->chosen_paths;

	if (report->unrooted_count)
		page_line(page, STYLE_PLAIN, "# No known root reaches %s of the objects",
			  format_count(report->unrooted_count).text);
	if (chosen->count > HEAP_PATHS_SHOWN)
		page_line(page, STYLE_FAINT, "# The first %d of %s paths; --format json has all",
			  HEAP_PATHS_SHOWN, format_count(chosen->count).text);
	for (size_t i = 0; i < min_u64(chosen->count, HEAP_PATHS_SHOWN); i++) {
		const struct heap_path *path = &report->paths->items[chosen->items[i]];

		page_end_line(page);
		page_line(page, STYLE_HEADING, "%s %s, %s", format_count(path->objects).text,
			  path->name, format_size(path->bytes).text);
		for (uint32_t step = path->parent; step; step = next_step(report->paths, step))
			page_line(page, STYLE_PLAIN, "  held by %s",
				  report->paths->items[step].name);
	}
}

struct error *heap_report_write_text(const struct heap_report *report,
				     const struct text_options *options, FILE *out)
{
	CLEANUP(page_deinit) struct page page = { .out = out, .options = options };

	if (report->earlier)
		write_origin(&page, report->earlier_title, report->earlier,
			     report->types->total.before);
	write_origin(&page, report->title, report->graph, report->types->total.now);
	if (report->paths)
		write_paths(&page, report);
	else
		write_types(&page, report);
	return page_finish(&page);
}

static void write_amounts(struct json_writer *json, const struct heap_type *type, bool has_change)
{
	json_number(json, "objects", type->now.objects);
	json_number(json, "bytes", type->now.bytes);
	json_number(json, "retained_bytes", type->now.retained);
	if (!has_change)
		return;
	json_signed(json, "objects_change", (int64_t)(type->now.objects - type->before.objects));
	json_signed(json, "bytes_change", (int64_t)(type->now.bytes - type->before.bytes));
	json_signed(json, "retained_bytes_change",
		    (int64_t)(type->now.retained - type->before.retained));
}

static void write_json_paths(struct json_writer *json, const struct heap_report *report)
{
	json_number(json, "unrooted_objects", report->unrooted_count);
	json_open(json, "paths", '[');
	vector_for_each(chosen, report->chosen_paths) {
		json_open(json, NULL, '{');
		json_number(json, "objects", report->paths->items[*chosen].objects);
		json_number(json, "bytes", report->paths->items[*chosen].bytes);
		json_open(json, "steps", '[');
		for (uint32_t step = *chosen; step; step = next_step(report->paths, step))
			json_string(json, NULL, report->paths->items[step].name);
		json_close(json, ']');
		json_close(json, '}');
	}
	json_close(json, ']');
}

void heap_report_write_json(const struct heap_report *report, FILE *out)
{
	const struct heap_graph *graph = report->graph;
	const char *shortfall = *graph->shortfall || !report->earlier ? graph->shortfall
								      : report->earlier->shortfall;
	struct json_writer json = { .out = out, .indented_depth = 2 };

	json_open(&json, NULL, '{');
	json_number(&json, "version", JSON_HEAP_VERSION);
	json_bool(&json, "is_whole", !*shortfall);
	json_string(&json, "incomplete", *shortfall ? shortfall : NULL);
	write_amounts(&json, &report->types->total, report->earlier);
	json_number(&json, "roots", report->types->root_count);
	if (graph->pause)
		json_number(&json, "pause_ns", graph->pause);
	json_open(&json, "types", '[');
	vector_for_each(row, &report->types->rows) {
		json_open(&json, NULL, '{');
		json_string(&json, "name", row->name);
		write_amounts(&json, row, report->earlier);
		json_close(&json, '}');
	}
	json_close(&json, ']');
	if (report->paths)
		write_json_paths(&json, report);
	json_close(&json, '}');
}
