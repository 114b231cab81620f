#include "formats/text/page.h"

#define GAP 2
#define PERCENT_WIDTH 7
#define AMOUNT_WIDTH 11
/* On a terminal, other keys shrink to the first width until the last key has the second. */
#define LEAST_KEY_WIDTH 8
#define LEAST_LAST_KEY_WIDTH 32
/* Columns of figures are dropped while the last key has less than this. */
#define READABLE_KEY_WIDTH 16

enum figure_kind {
	FIGURE_SELF,
	FIGURE_TOTAL,
	FIGURE_SAMPLES,
	FIGURE_PERIOD,
	FIGURE_AMOUNT, /* the period, rounded and with its unit */
	FIGURE_RATIO,
};

/* A column of numbers. */
struct figure {
	enum figure_kind kind;
	size_t index; /* of the view's column, or of its ratio */
	char title[160];
	int width;
};

struct table_layout {
	VECTOR(struct figure) figures;
	size_t key_widths[MAX_TABLE_KEYS];
	const char *separator;
};

static void layout_deinit(struct table_layout *layout)
{
	vector_deinit(&layout->figures);
}

static struct error *add_figure(struct table_layout *layout, enum figure_kind kind, size_t index,
				const char *event, const char *title, size_t width)
{
	struct figure figure = { .kind = kind, .index = index };

	snprintf(figure.title, sizeof(figure.title), "%s%s%s", event, *event && *title ? " " : "",
		 title);
	figure.width = layout->separator ? 1 : max_u64(width, strlen(figure.title));
	TRY_ALLOC(vector_push(&layout->figures, figure));
	return NULL;
}

static struct error *add_ratios(struct table_layout *layout, const struct view *view)
{
	for (size_t i = 0; i < view->ratio_count; i++) {
		const struct ratio *ratio = &view->ratios[i];
		const struct column *column = &view->columns[ratio->numerator];
		bool is_ipc = column->first->info.role == ROLE_INSTRUCTIONS;

		if (view_ratio_is_per_function(view, ratio))
			TRY(add_figure(layout, FIGURE_RATIO, i, is_ipc ? "" : column->name,
				       is_ipc ? "IPC" : "MPKI", 6));
	}
	return NULL;
}

static struct error *choose_figures(struct table_layout *layout, const struct view *view,
				    const struct text_options *options, bool has_totals)
{
	bool is_single = view->column_count == 1;

	for (size_t i = 0; i < view->column_count; i++) {
		const struct column *column = &view->columns[i];

		TRY(add_figure(layout, FIGURE_SELF, i, is_single ? "" : column->name,
			       is_single ? "Self" : "", PERCENT_WIDTH));
		if (has_totals && (i == 0 || options->orders_by_total))
			TRY(add_figure(layout, FIGURE_TOTAL, i, "", "Total", PERCENT_WIDTH));
		if ((counter_kind_is_call(column->kind) ||
		     column->first->info.attr.type == PERF_TYPE_TRACEPOINT ||
		     column->first->info.attr.type == PERF_TYPE_BREAKPOINT) &&
		    !layout->separator && !options->shows_period)
			TRY(add_figure(layout, FIGURE_AMOUNT, i, "",
				       column->unit == UNIT_BYTES         ? "Bytes"
				       : column->unit == UNIT_NANOSECONDS ? "Time"
									  : "Count",
				       AMOUNT_WIDTH));
		if (options->shows_samples)
			TRY(add_figure(
				layout, FIGURE_SAMPLES, i, "", "Samples",
				snprintf(NULL, 0, "%ju", (uintmax_t)column->amount.samples)));
		if (options->shows_period)
			TRY(add_figure(layout, FIGURE_PERIOD, i, "", "Period",
				       snprintf(NULL, 0, "%ju", (uintmax_t)column->amount.period)));
	}
	return add_ratios(layout, view);
}

/* The figure to drop first: the last one about a later event, else the last of all. */
static struct figure *least_figure(struct table_layout *layout)
{
	struct figure *last = &layout->figures.items[layout->figures.count - 1];

	for (struct figure *figure = last; figure > layout->figures.items; figure--) {
		if (figure->kind != FIGURE_RATIO && figure->index)
			return figure;
	}
	return last;
}

/* Drops the figures that would push the names off the terminal, and returns how many. */
static size_t fit_figures(struct table_layout *layout, size_t key_count, size_t width)
{
	size_t used = (key_count - 1) * (GAP + LEAST_KEY_WIDTH) + GAP + READABLE_KEY_WIDTH;
	size_t dropped = 0;

	vector_for_each(figure, &layout->figures)
		used += GAP + figure->width;
	for (; width && used > width && layout->figures.count > 1; dropped++) {
		struct figure *figure = least_figure(layout);

		used -= GAP + figure->width;
		layout->figures.count--;
		memmove(figure, figure + 1,
			(layout->figures.items + layout->figures.count - figure) * sizeof(*figure));
	}
	return dropped;
}

static void write_ratio(struct page *page, const struct ratio *ratio, int width,
			const struct table_row *row)
{
	double value = ratio_value(ratio, row->cells[ratio->numerator].self.period,
				   row->cells[ratio->denominator].self.period);

	if (value < 0)
		page_print(page, STYLE_FAINT, "%*s", width, "-");
	else
		page_print(page, STYLE_PLAIN, "%*.2f", width, value);
}

static void write_figure(struct page *page, const struct view *view, const struct figure *figure,
			 const struct table_row *row)
{
	if (figure->kind == FIGURE_RATIO)
		return write_ratio(page, &view->ratios[figure->index], figure->width, row);
	const struct table_cell *cell = &row->cells[figure->index];
	struct amount amount = figure->kind == FIGURE_TOTAL ? cell->total : cell->self;

	if (figure->kind == FIGURE_SELF || figure->kind == FIGURE_TOTAL)
		page_percent(
			page, figure->width,
			column_percent(&view->columns[figure->index], view_weigh(view, amount)));
	else if (figure->kind == FIGURE_AMOUNT)
		page_print(page, STYLE_PLAIN, "%*s", figure->width,
			   format_period(view->columns[figure->index].unit, amount.period).text);
	else
		page_print(page, STYLE_PLAIN, "%*ju", figure->width,
			   (uintmax_t)(figure->kind == FIGURE_SAMPLES ? amount.samples
								      : amount.period));
}

static const char *describe(struct page *page, const struct table *table,
			    const struct table_row *row, size_t key)
{
	page->raw.size = 0;
	table_describe(table, row, key, &page->raw);
	return page->raw.failed ? "" : (const char *)page->raw.data;
}

static void measure_keys(struct page *page, const struct table *table, struct table_layout *layout)
{
	size_t *widths = layout->key_widths;
	size_t used = LEAST_LAST_KEY_WIDTH + GAP;

	vector_for_each(figure, &layout->figures)
		used += GAP + figure->width;
	for (size_t key = 0; key + 1 < table->keys.count; key++) {
		widths[key] = page_measure(page, table_key_title(&table->keys, key));
		vector_for_each(row, &table->rows)
			widths[key] = max_u64(widths[key],
					      page_measure(page, describe(page, table, row, key)));
		used += GAP + widths[key];
	}
	for (; page->options->width && used > page->options->width; used--) {
		size_t widest = 0;

		for (size_t key = 1; key < table->keys.count; key++)
			widest = widths[key] > widths[widest] ? key : widest;
		if (widths[widest] <= LEAST_KEY_WIDTH)
			break;
		widths[widest]--;
	}
}

static void write_gap(struct page *page, const struct table_layout *layout)
{
	if (layout->separator)
		fputs(page->column ? layout->separator : "", page->out);
	else
		page_cell(page, STYLE_PLAIN, GAP, "");
}

/* As in perf, a dot stands for the separator inside a name. */
static void write_separated(struct page *page, enum style style, const char *text,
			    const char *separator)
{
	for (const char *found; (found = strstr(text, separator)); text = found + strlen(separator))
		page_print(page, style, "%.*s.", (int)(found - text), text);
	page_print(page, style, "%s", text);
}

static void write_key(struct page *page, const struct table_layout *layout, size_t key,
		      enum style style, const char *text)
{
	write_gap(page, layout);
	if (layout->separator)
		write_separated(page, style, text, layout->separator);
	else if (layout->key_widths[key])
		page_cell(page, style, layout->key_widths[key], text);
	else
		page_print(page, style, "%s", text);
}

static void write_titles(struct page *page, const struct table *table,
			 const struct table_layout *layout)
{
	page_end_line(page);
	vector_for_each(figure, &layout->figures) {
		if (page->column)
			write_gap(page, layout);
		else
			page_print(page, STYLE_HEADING, "# ");
		page_print(page, STYLE_HEADING, "%*s", figure->width, figure->title);
	}
	for (size_t key = 0; key < table->keys.count; key++)
		write_key(page, layout, key, STYLE_HEADING, table_key_title(&table->keys, key));
	page_end_line(page);
}

static void write_row(struct page *page, const struct table *table,
		      const struct table_layout *layout, const struct table_row *row)
{
	enum style code_style = function_style(table->view->profile, row->function);

	vector_for_each(figure, &layout->figures) {
		write_gap(page, layout);
		write_figure(page, table->view, figure, row);
	}
	for (size_t key = 0; key < table->keys.count; key++) {
		enum style style =
			table->keys.items[key] == KEY_FUNCTION ? code_style : STYLE_PLAIN;

		write_key(page, layout, key, style, describe(page, table, row, key));
	}
	page_end_line(page);
}

static bool is_chosen(const struct profile *profile, const struct filter *filter,
		      const struct table_row *row)
{
	struct function_text function = profile_function_text(profile, row->function);

	return !filter || (filter_allows_module(filter, function.module) &&
			   filter_allows_symbol(filter, function.name));
}

/* Removes the rows that are not to be shown, and returns how many of them were just too small. */
static size_t trim_rows(struct table *table, const struct text_options *options, bool has_totals)
{
	const struct view *view = table->view;
	size_t kept = 0;
	size_t small = 0;

	vector_for_each(row, &table->rows) {
		bool has_samples = false;
		bool is_large = false;

		for (size_t i = 0; i < view->column_count; i++) {
			const struct table_cell *cell = &row->cells[i];
			struct amount amount =
				has_totals && options->orders_by_total ? cell->total : cell->self;

			has_samples |= (has_totals ? cell->total : cell->self).samples != 0;
			is_large |= column_percent(&view->columns[i], view_weigh(view, amount)) >=
				    options->percent_limit;
		}
		if (!has_samples || !is_chosen(view->profile, options->row_filter, row))
			continue;
		if (is_large && (!options->row_limit || kept < options->row_limit))
			table->rows.items[kept++] = *row;
		else
			small++;
	}
	table->rows.count = kept;
	return small;
}

struct error *text_write_table(struct page *page, const struct view *view)
{
	const struct text_options *options = page->options;
	const struct table_keys *keys =
		options->keys.count ? &options->keys : &TABLE_KEYS_BY_FUNCTION;
	CLEANUP(table_deinit) struct table table = {};
	CLEANUP(layout_deinit) struct table_layout layout = { .separator = options->separator };
	bool has_totals = false;

	/* Self and total differ only where rows are about code. */
	for (size_t i = 0; i < keys->count; i++)
		has_totals |= keys->items[i] >= KEY_MODULE && !options->hides_totals;
	TRY(table_init(&table, view, keys, has_totals && options->orders_by_total));
	size_t small = trim_rows(&table, options, has_totals);

	TRY(choose_figures(&layout, view, options, has_totals));
	size_t dropped = fit_figures(&layout, keys->count, options->width);

	if (!layout.separator)
		measure_keys(page, &table, &layout);
	write_titles(page, &table, &layout);
	vector_for_each(row, &table.rows)
		write_row(page, &table, &layout, row);
	if (dropped) {
		page_print(page, STYLE_FAINT, "# No room for %zu more column%s; use -e, or a pipe",
			   dropped, dropped == 1 ? "" : "s");
		page_end_line(page);
	}
	if (small && options->row_limit) {
		page_line(page, STYLE_FAINT, "# %s more; see --sort %s", format_count(small).text,
			  table_key_name(keys, 0));
	} else if (small) {
		page_print(page, STYLE_FAINT, "# %s more below %g%%; see --percent-limit%s",
			   format_count(small).text, options->percent_limit,
			   has_totals && !options->orders_by_total ? " and --children" : "");
		page_end_line(page);
	}
	return NULL;
}
