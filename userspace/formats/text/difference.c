#include <math.h>

#include "formats/text/page.h"

#define NOISE_WIDTH 8
/* On a narrower terminal, the changes in weight would leave no room for the names. */
#define WIDTH_FOR_WEIGHTS 110

struct layout {
	struct page *page;
	const struct difference *difference;
	int weight_width; /* 0 leaves those columns out */
};

static void write_side(struct page *page, const char *label, const char *title,
		       const struct difference_side *side)
{
	struct column sum = side->view->columns[0];

	sum.amount.period = side->weight;
	page_print(page, STYLE_PLAIN, "# %-7s %s", label, title);
	if (side->run_count > 1)
		page_print(page, STYLE_PLAIN, " (%zu runs)", side->run_count);
	if (side->lacks_sample_counts)
		return page_print(page, STYLE_PLAIN, ": a weight of %s",
				  format_count(side->weight).text);
	page_print(page, STYLE_PLAIN, ": %s samples of %s", format_count(side->samples).text,
		   sum.name);
	if (!side->view->counts_samples && side->has_one_unit && !sum.first->info.lacks_unit)
		page_total_period(page, &sum);
}

static void write_sides(struct page *page, const struct difference *difference,
			const struct export_options *options)
{
	const struct difference_side *sides = difference->sides;
	uint64_t before = difference_mean(difference, BEFORE, sides[BEFORE].weight);
	uint64_t after = difference_mean(difference, AFTER, sides[AFTER].weight);
	bool has_runs = sides[BEFORE].run_count > 1 || sides[AFTER].run_count > 1;

	write_side(page, "Before:", options->baseline_title, &sides[BEFORE]);
	page_end_line(page);
	write_side(page, "After:", options->title, &sides[AFTER]);
	if (before && difference->has_one_unit)
		page_print(page, STYLE_HEADING, " (%+.1f%%%s)",
			   100 * ((double)after / (double)before - 1), has_runs ? " a run" : "");
	page_end_line(page);
	page_line(page, STYLE_PLAIN, "# Shares are of %s", difference->options.whole);
	if (difference_lacks_sample_counts(difference))
		page_line(page, STYLE_PLAIN,
			  "# With no sample counts, the noise is only a lower bound");
	page_end_line(page);
}

static void write_titles(const struct layout *layout)
{
	struct page *page = layout->page;
	const struct table_keys *keys = &page->options->keys;
	int width = layout->weight_width;

	page_print(page, STYLE_HEADING, "#%8s%9s%9s%*s%*s", "Before", "After", "Share", NOISE_WIDTH,
		   "Noise", width, width ? "Absolute" : "");
	if (!page->options->hides_totals)
		page_print(page, STYLE_HEADING, "%13s%*s%*s", "Total share", NOISE_WIDTH, "Noise",
			   width, width ? "Total abs." : "");
	for (size_t i = 0; i < max_u64(keys->count, 1); i++)
		page_print(page, STYLE_HEADING, "  %s",
			   keys->count ? table_key_title(keys, i) : "Function");
	page_end_line(page);
}

static void write_weight_change(const struct layout *layout, const struct share_change *change)
{
	const struct difference *difference = layout->difference;
	const struct view *view = difference->sides[AFTER].view;
	uint64_t before = difference_mean(difference, BEFORE, change->weights[BEFORE]);
	uint64_t after = difference_mean(difference, AFTER, change->weights[AFTER]);
	struct short_text size =
		format_weight(view, max_u64(before, after) - min_u64(before, after));
	char text[sizeof(size.text) + 1];

	snprintf(text, sizeof(text), "%c%s", after < before ? '-' : '+', size.text);
	page_print(layout->page, STYLE_PLAIN, "%*s", layout->weight_width,
		   before == after ? "0" : text);
}

static void write_change(const struct layout *layout, int width, const struct share_change *change)
{
	enum style style = change->change > 0 ? STYLE_HOT : STYLE_WARM;

	page_print(layout->page, change->is_beyond_noise ? style : STYLE_PLAIN, "%+*.2f%%",
		   width - 1, change->change);
	if (isnan(change->noise))
		page_print(layout->page, STYLE_FAINT, "%*s", NOISE_WIDTH, "-");
	else
		page_print(layout->page, STYLE_FAINT, "%*.2f%%", NOISE_WIDTH - 1, change->noise);
	if (layout->weight_width)
		write_weight_change(layout, change);
}

static void write_row(const struct layout *layout, const struct difference_row *row)
{
	struct page *page = layout->page;

	for (size_t side = 0; side < SIDE_COUNT; side++) {
		if (row->total.samples[side])
			page_print(page, STYLE_PLAIN, "%8.2f%%", row->self.shares[side]);
		else
			page_print(page, STYLE_FAINT, "%9s", "-");
	}
	write_change(layout, 9, &row->self);
	if (!page->options->hides_totals)
		write_change(layout, 13, &row->total);
	page_line(page, difference_row_is_regression(row) ? STYLE_HOT : STYLE_PLAIN, "  %s",
		  row->name);
}

/* Returns how many there were. */
static size_t write_rows(const struct layout *layout, bool are_beyond_noise)
{
	struct page *page = layout->page;
	size_t count = 0;

	vector_for_each(row, &layout->difference->rows) {
		if (difference_row_is_beyond_noise(row) != are_beyond_noise ||
		    !difference_row_is_shown(layout->difference, row, page->options->percent_limit))
			continue;
		if (!count++ && !are_beyond_noise) {
			page_end_line(page);
			page_line(page, STYLE_HEADING, "# Within noise");
		}
		write_row(layout, row);
	}
	return count;
}

struct error *text_write_difference(const struct difference *difference,
				    const struct export_options *options, FILE *out)
{
	CLEANUP(page_deinit) struct page page = { .out = out, .options = &options->text };
	uint64_t largest = difference->sides[BEFORE].weight | difference->sides[AFTER].weight;
	struct layout layout = { &page, difference };

	if (difference->has_one_unit &&
	    (!options->text.width || options->text.width >= WIDTH_FOR_WEIGHTS ||
	     options->text.hides_totals))
		layout.weight_width =
			3 +
			max_u64(10,
				strlen(format_weight(difference->sides[AFTER].view, largest).text));
	write_sides(&page, difference, options);
	write_titles(&layout);
	if (!write_rows(&layout, true))
		page_line(&page, STYLE_PLAIN, "# No change is beyond noise");
	write_rows(&layout, false);
	return page_finish(&page);
}
