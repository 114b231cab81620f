/* The table's lines, which are the same on a screen and as text. */
#include <stdarg.h>

#include "cli/top/table.h"
#include "common/clock.h"
#include "common/text.h"

#define REST SIZE_MAX
#define SHARE_WIDTH 9
#define WIDEST_MODULE 20
#define NARROWEST_MODULE 8
#define WIDEST_OWNER 40
#define LINES_ABOVE 3 /* the event, the quality and the headings */
#define LINES_BELOW 1

/* Where lines go: the terminal if there is one, or else the page. */
struct canvas {
	struct terminal *terminal;
	struct page page;
	size_t module_width;
	size_t owner_width;    /* 0 for no such column */
	struct buffer quality; /* its summary */
};

static void canvas_deinit(struct canvas *canvas)
{
	page_deinit(&canvas->page);
	buffer_deinit(&canvas->quality);
}

static void put(struct canvas *canvas, enum style style, size_t width, const char *text)
{
	if (canvas->terminal)
		terminal_cell(canvas->terminal, style, width, text);
	else if (width == REST)
		page_print(&canvas->page, style, "%s", text);
	else
		page_cell(&canvas->page, style, width, text);
}

printf_like(3) static void put_ascii(struct canvas *canvas, enum style style, const char *format,
				     ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	put(canvas, style, strlen(text), text);
}

static void put_event(struct canvas *canvas, const struct top_table *table)
{
	const struct view *view = ranker_view(table->ranker);
	const struct column *column = &view->columns[table->column];
	const struct ranking *ranking = top_table_ranking(table);
	double rate = ranking->seconds > 0 ? ranking->whole / ranking->seconds : 0;

	put_ascii(canvas, STYLE_HEADING, "%s", column->name);
	if (view->column_count > 1)
		put_ascii(canvas, STYLE_PLAIN, " (%zu of %zu)", table->column + 1,
			  view->column_count);
	if (table->title)
		put_ascii(canvas, STYLE_PLAIN, ": %s in all",
			  format_period(column->unit, (uint64_t)ranking->whole).text);
	else if (column->unit == UNIT_NANOSECONDS)
		put_ascii(canvas, STYLE_PLAIN, ": %.2f %s", rate / SECOND,
			  column->kind == COUNTER_PERF_EVENT ? "CPUs" : "threads blocked");
	else
		put_ascii(canvas, STYLE_PLAIN, ": %s a second",
			  format_period(column->unit, (uint64_t)rate).text);
	put_ascii(canvas, STYLE_PLAIN, ", by %s", table->orders_by_total ? "total" : "self");
	if (ranking->evicted)
		put_ascii(canvas, STYLE_PLAIN, ", %s light entries evicted",
			  format_count(ranking->evicted).text);
	if (table->is_paused)
		put_ascii(canvas, STYLE_HOT, "  PAUSED");
	if (table->filter[0]) {
		put_ascii(canvas, STYLE_PLAIN, "  filter: ");
		put(canvas, STYLE_HEADING, REST, table->filter);
	}
}

/* Returns the summary, for strsep() to take apart, or NULL if memory ran out. */
static char *describe_quality(struct canvas *canvas, const struct quality *quality)
{
	quality_describe(quality, &canvas->quality);
	return canvas->quality.failed ? NULL : (char *)canvas->quality.data + strlen("mixprof: ");
}

static void put_headings(struct canvas *canvas, const struct top_table *table)
{
	static const char *const owners[OWNER_COUNT] = { "", "Process", "Command", "Cgroup" };

	put_ascii(canvas, STYLE_HEADING, "%*s%*s  %-*s%-*s ", SHARE_WIDTH,
		  table->focus.names.size ? "" : "Self", SHARE_WIDTH, "Total",
		  (int)canvas->owner_width, owners[table->owner], (int)canvas->module_width,
		  "Module");
	put(canvas, STYLE_HEADING, REST, "    Function");
}

static void put_share(struct canvas *canvas, double weight, double whole)
{
	double percent = whole > 0 ? 100 * weight / whole : 0;
	enum style style = percent >= 5 ? STYLE_HOT : percent >= 0.5 ? STYLE_WARM : STYLE_PLAIN;

	put_ascii(canvas, style, "%*.2f%%", SHARE_WIDTH - 1, percent);
}

static void put_row(struct canvas *canvas, const struct top_row *row, double whole)
{
	static const char *const sections[] = {
		[TOP_CALLERS] = "caller",
		[TOP_FOCUS] = "=>",
		[TOP_CALLEES] = "callee",
	};
	const struct ranked_function *function = row->function;
	bool is_kernel = function->kind == MODULE_KERNEL;
	bool is_managed = function->kind == MODULE_JIT;
	enum style style = is_kernel ? STYLE_KERNEL : is_managed ? STYLE_MANAGED : STYLE_PLAIN;

	if (row->section == TOP_FUNCTIONS)
		put_share(canvas, function->self, whole);
	else
		put_ascii(canvas, STYLE_FAINT, "%*s", SHARE_WIDTH, sections[row->section]);
	put_share(canvas, row->total, whole);
	put(canvas, STYLE_PLAIN, 2, "");
	if (canvas->owner_width) {
		size_t length = strlen(function->owner);

		/* A cgroup's own name comes last. */
		put(canvas, STYLE_PLAIN, canvas->owner_width - 1,
		    function->owner + (*function->owner == '/'
					       ? length - min_u64(length, canvas->owner_width - 1)
					       : 0));
		put(canvas, STYLE_PLAIN, 1, "");
	}
	put(canvas, STYLE_FAINT, canvas->module_width, text_base_name(function->module));
	put_ascii(canvas, style, " [%c] ", is_kernel ? 'k' : is_managed ? 'j' : '.');
	put(canvas, row->section == TOP_FOCUS ? STYLE_HEADING : style, REST, function->name);
}

static void scroll_to_cursor(struct top_table *table)
{
	size_t page = max_u64(table->page_rows, 1);
	size_t last_start = table->rows.count - min_u64(table->rows.count, page);

	table->first_shown = min_u64(table->first_shown, min_u64(table->cursor, last_start));
	if (table->cursor >= table->first_shown + page)
		table->first_shown = table->cursor + 1 - page;
}

static void draw_rows(struct canvas *canvas, struct top_table *table)
{
	terminal_line(canvas->terminal, LINES_ABOVE - 1, false);
	put_headings(canvas, table);
	scroll_to_cursor(table);
	for (size_t line = 0; line < table->page_rows; line++) {
		size_t index = table->first_shown + line;

		terminal_line(canvas->terminal, LINES_ABOVE + line,
			      table->rows.count && index == table->cursor);
		if (index < table->rows.count)
			put_row(canvas, &table->rows.items[index], top_table_ranking(table)->whole);
		else if (!index)
			put(canvas, STYLE_FAINT, REST, "    (no recent samples to show)");
	}
}

static void draw_shortfalls(struct canvas *canvas, const struct top_table *table, char *lines)
{
	for (size_t line = 0; lines && line <= table->page_rows; line++) {
		terminal_line(canvas->terminal, LINES_ABOVE - 1 + line, false);
		put(canvas, STYLE_PLAIN, REST,
		    line || *lines ? strsep(&lines, "\n") : "No shortfalls.");
	}
}

static void put_footer(struct canvas *canvas, const struct top_table *table)
{
	if (table->is_typing) {
		put_ascii(canvas, STYLE_HEADING, "Filter (Enter keeps it, Esc drops it): ");
		put(canvas, STYLE_PLAIN, REST, table->filter);
	} else if (table->warning) {
		put(canvas, STYLE_KERNEL, REST, table->warning);
	} else {
		put(canvas, STYLE_FAINT, REST,
		    table->title ? "q quit  Enter calls  a annotate  Esc back  s sort  / filter  e "
				   "event  i quality"
				 : "q quit  Enter calls  Esc back  s sort  / filter  p pause  o "
				   "owner  e event  i quality");
	}
}

struct error *top_table_draw(struct top_table *table, struct terminal *terminal)
{
	CLEANUP(canvas_deinit) struct canvas canvas = { .terminal = terminal };
	char *quality = describe_quality(&canvas, table->quality);
	size_t width;
	size_t height;

	TRY_ALLOC(quality);
	terminal_clear(terminal, &width, &height);
	canvas.module_width = max_u64(NARROWEST_MODULE, min_u64(width / 6, WIDEST_MODULE));
	canvas.owner_width = table->owner ? min_u64(width / 4, WIDEST_OWNER) : 0;
	table->page_rows = height - min_u64(height, LINES_ABOVE + LINES_BELOW);
	terminal_line(terminal, 0, false);
	put_event(&canvas, table);
	terminal_line(terminal, 1, false);
	put(&canvas, STYLE_PLAIN, REST, strsep(&quality, "\n"));
	if (table->shows_quality)
		draw_shortfalls(&canvas, table, quality);
	else
		draw_rows(&canvas, table);
	terminal_line(terminal, LINES_ABOVE + table->page_rows, false);
	put_footer(&canvas, table);
	terminal_show(terminal);
	return NULL;
}

static void print_event(struct canvas *canvas, const struct top_table *table, size_t row_limit)
{
	put_event(canvas, table);
	page_end_line(&canvas->page);
	put_headings(canvas, table);
	page_end_line(&canvas->page);
	for (size_t i = 0; i < table->rows.count && i < row_limit; i++) {
		put_row(canvas, &table->rows.items[i], top_table_ranking(table)->whole);
		page_end_line(&canvas->page);
	}
}

struct error *top_table_print(struct top_table *table, size_t row_limit, bool with_quality,
			      FILE *out)
{
	static const struct text_options plain = {};
	CLEANUP(canvas_deinit)
	struct canvas canvas = { .page = { .out = out, .options = &plain },
				 .module_width = WIDEST_MODULE,
				 .owner_width = table->owner ? WIDEST_OWNER : 0 };
	char *quality = describe_quality(&canvas, table->quality);

	TRY_ALLOC(quality);
	table->focus.names.size = 0;
	for (size_t i = 0; i < ranker_view(table->ranker)->column_count; i++) {
		table->column = i;
		TRY(top_table_update(table));
		print_event(&canvas, table, row_limit);
	}
	if (with_quality)
		fprintf(out, "%s\n\n", strsep(&quality, "\n"));
	return page_finish(&canvas.page);
}
