#include "formats/text/grid.h"

#include <stdarg.h>

#define GAP 2
#define WIDEST_NAMES 28

void grid_deinit(struct grid *grid)
{
	vector_deinit(&grid->cells);
	buffer_deinit(&grid->texts);
}

void grid_put(struct grid *grid, enum style style, const char *format, ...)
{
	char *text;
	va_list arguments;

	va_start(arguments, format);
	if (vasprintf(&text, format, arguments) < 0)
		text = NULL;
	va_end(arguments);
	if (text && vector_push(&grid->cells, (struct grid_cell){ grid->texts.size, style }))
		buffer_string(&grid->texts, text);
	else
		grid->texts.failed = true;
	free(text);
}

void grid_put_share(struct grid *grid, uint64_t part, uint64_t whole)
{
	double percent = whole ? 100 * (double)part / (double)whole : 0;

	grid_put(grid, part ? percent_style(percent) : STYLE_FAINT, "%.2f%%", percent);
}

void grid_add_names(struct grid *grid, const char *title)
{
	assert(grid->column_count < MAX_GRID_COLUMNS);
	grid->column_count++;
	grid_put(grid, STYLE_HEADING, "%s", title);
}

void grid_add_figures(struct grid *grid, const char *title)
{
	grid->is_figure[grid->column_count] = true;
	grid_add_names(grid, title);
}

static const char *text_of(const struct grid *grid, size_t cell)
{
	return (const char *)grid->texts.data + grid->cells.items[cell].text;
}

struct error *grid_write(struct grid *grid)
{
	struct page *page = grid->page;
	size_t widths[MAX_GRID_COLUMNS] = {};
	size_t count = grid->column_count;

	TRY_ALLOC(!grid->texts.failed);
	size_t padded = count - 1 - !*text_of(grid, count - 1);

	for (size_t i = 0; i < grid->cells.count; i++)
		widths[i % count] =
			max_u64(widths[i % count], page_measure(page, text_of(grid, i)));
	for (size_t i = 0; i < grid->cells.count; i++) {
		size_t column = i % count;
		size_t width = widths[column];
		const char *text = text_of(grid, i);
		enum style style = grid->cells.items[i].style;

		if (column < padded || *text)
			page_cell(page, i ? STYLE_PLAIN : STYLE_HEADING, GAP, i ? "" : "#");
		if (grid->is_figure[column])
			page_print(page, style, "%*s", (int)width, text);
		else if (column < padded)
			page_cell(page, style,
				  page->options->width ? min_u64(width, WIDEST_NAMES) : width,
				  text);
		else if (*text)
			page_print(page, style, "%s", text);
		if (column == count - 1)
			page_end_line(page);
	}
	return NULL;
}
