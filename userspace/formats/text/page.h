/* What the parts of the text report share: lines that fit the terminal, colour and numbers. */
#pragma once

#include "formats/exporter.h"

enum style {
	STYLE_PLAIN,
	STYLE_HEADING,
	STYLE_FAINT,
	STYLE_HOT,
	STYLE_WARM,
	STYLE_KERNEL,
	STYLE_MANAGED,
};

struct page {
	FILE *out;
	const struct text_options *options;
	size_t column; /* where the next character goes */
	struct buffer raw;
	struct buffer printable;
};

void page_deinit(struct page *page);
/* Escapes the text, and cuts it with "..." at the terminal's edge. */
void page_print(struct page *page, enum style style, const char *format, ...) printf_like(3);
/* The same, and ends the line. */
#define page_line(page, ...) (page_print(page, __VA_ARGS__), page_end_line(page))
/* As page_print(), but cuts or pads it to `width`. */
void page_cell(struct page *page, enum style style, size_t width, const char *text);
/* Padded to `width` columns. */
void page_percent(struct page *page, int width, double percent);
/* Such as ", 1,200 cycles". */
void page_total_period(struct page *page, const struct column *column);
void page_end_line(struct page *page);
/* The columns that the text takes once escaped. */
size_t page_measure(struct page *page, const char *text);
/* Fails if memory ran out at any point. */
struct error *page_finish(const struct page *page);

enum style percent_style(double percent);
enum style function_style(const struct profile *profile, uint32_t function);

struct short_text {
	char text[48];
};

struct short_text format_count(uint64_t count);
struct short_text format_duration(uint64_t nanoseconds);
/* Local time, or nothing for 0. */
struct short_text format_wall_time(uint64_t nanoseconds);
struct short_text format_size(uint64_t bytes);
struct short_text format_period(enum counter_unit unit, uint64_t period);
/* A weight of the view's first column. */
struct short_text format_weight(const struct view *view, uint64_t weight);

/* The parts. */

struct error *text_write_table(struct page *page, const struct view *view);
struct error *text_write_trees(struct page *page, const struct view *view);
/* `left_out` has a flag for each entry, or is NULL. */
struct error *text_write_hot_stacks(struct page *page, const struct view *view,
				    const bool *left_out);
struct error *text_write_difference(const struct difference *difference,
				    const struct export_options *options, FILE *out);
