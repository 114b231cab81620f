#include <math.h>

#include "formats/text/page.h"
#include "profile/view/difference.h"

#define NOTABLE_CHANGE 0.5

static void write_side(struct page *page, const char *label, const char *title,
		       const struct view *view)
{
	const struct column *column = view->columns;

	page_print(page, STYLE_PLAIN, "# %-7s %s: %s samples of %s", label, title,
		   format_count(column->amount.samples).text, column->name);
	if (!view->counts_samples)
		page_total_period(page, column);
}

static void write_change(struct page *page, const struct view *view, int width, uint64_t before,
			 uint64_t after)
{
	struct short_text size =
		format_weight(view, max_u64(before, after) - min_u64(before, after));
	char text[sizeof(size.text) + 1];

	snprintf(text, sizeof(text), "%c%s", after < before ? '-' : '+', size.text);
	page_print(page, STYLE_PLAIN, "%*s", width, before == after ? "0" : text);
}

static void write_share_change(struct page *page, int width, double change)
{
	enum style style = change > 0 ? STYLE_HOT : STYLE_WARM;

	page_print(page, fabs(change) < NOTABLE_CHANGE ? STYLE_PLAIN : style, "%+*.2f%%", width - 1,
		   change);
}

static void write_share(struct page *page, const struct view *view, uint64_t self, uint64_t total)
{
	if (total)
		page_print(page, STYLE_PLAIN, "%8.2f%%", column_percent(view->columns, self));
	else
		page_print(page, STYLE_FAINT, "%9s", "-");
}

struct error *text_write_difference(const struct view *baseline, const struct view *view,
				    const struct export_options *options, FILE *out)
{
	const struct text_options *text = &options->text;
	CLEANUP(page_deinit) struct page page = { .out = out, .options = text };
	CLEANUP(difference_deinit) struct difference difference = {};
	uint64_t before = baseline->columns[0].weight;
	uint64_t after = view->columns[0].weight;
	int width = 3 + max_u64(10, strlen(format_weight(view, before | after).text));

	TRY(difference_init(&difference, baseline, view, &text->keys, text->orders_by_total));
	write_side(&page, "Before:", options->baseline_title, baseline);
	page_end_line(&page);
	write_side(&page, "After:", options->title, view);
	if (before)
		page_print(&page, STYLE_HEADING, " (%+.1f%%)",
			   100 * ((double)after / (double)before - 1));
	page_end_line(&page);
	page_end_line(&page);
	page_print(&page, STYLE_HEADING, "#%8s%9s%9s%*s", "Before", "After", "Share", width,
		   "Absolute");
	if (!text->hides_totals)
		page_print(&page, STYLE_HEADING, "%13s%*s", "Total share", width, "Total abs.");
	for (size_t i = 0; i < max_u64(text->keys.count, 1); i++)
		page_print(&page, STYLE_HEADING, "  %s",
			   text->keys.count ? table_key_title(&text->keys, i) : "Function");
	page_end_line(&page);

	vector_for_each(row, &difference.rows) {
		const uint64_t *weights = text->hides_totals ? row->self : row->total;

		if (!(weights[0] || weights[1]) ||
		    fmax(column_percent(baseline->columns, weights[0]),
			 column_percent(view->columns, weights[1])) < text->percent_limit)
			continue;
		write_share(&page, baseline, row->self[0], row->total[0]);
		write_share(&page, view, row->self[1], row->total[1]);
		write_share_change(&page, 9, row->self_change);
		write_change(&page, view, width, row->self[0], row->self[1]);
		if (!text->hides_totals) {
			write_share_change(&page, 13, row->total_change);
			write_change(&page, view, width, row->total[0], row->total[1]);
		}
		page_line(&page, STYLE_PLAIN, "  %s", row->name);
	}
	return page_finish(&page);
}
