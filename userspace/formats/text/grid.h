/* A small table whose columns are as wide as their cells. A zeroed grid with a page is empty. */
#pragma once

#include "formats/text/page.h"

#define MAX_GRID_COLUMNS (MAX_TABLE_KEYS + 12)

struct grid_cell {
	size_t text; /* an offset into `texts` */
	enum style style;
};

struct grid {
	struct page *page;
	size_t column_count;
	bool is_figure[MAX_GRID_COLUMNS];
	VECTOR(struct grid_cell) cells; /* row after row, from the titles on */
	struct buffer texts;
};

void grid_deinit(struct grid *grid);
/* Figures are aligned to the right. A last column with no title runs on from the one before. */
void grid_add_figures(struct grid *grid, const char *title);
void grid_add_names(struct grid *grid, const char *title);
/* These fill the rows, from left to right. grid_write() reports a lack of memory. */
void grid_put(struct grid *grid, enum style style, const char *format, ...) printf_like(3);
void grid_put_share(struct grid *grid, uint64_t part, uint64_t whole);
struct error *grid_write(struct grid *grid);
