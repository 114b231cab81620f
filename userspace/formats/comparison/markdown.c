/* A difference as a comment on a pull request, in GitHub's and GitLab's Markdown. */
#include <ctype.h>
#include <math.h>

#include "common/text.h"
#include "formats/text/page.h"

/* With these, the text stays below GitHub's limit of 65,536 characters for a comment. */
#define MAX_ROWS 30
#define MAX_QUIET_ROWS 15
#define MAX_NAME_SIZE 200

static bool is_plain(const char *text, size_t index)
{
	char next = text[index + 1];

	switch (text[index]) {
	case '_':
		return index && isalnum((unsigned char)text[index - 1]) &&
		       isalnum((unsigned char)next);
	/* These two could make a link of "http://" or "www.". */
	case ':':
		return next != '/';
	case '.':
		return index < 3 || strncasecmp(text + index - 3, "www", 3) != 0;
	default:
		return !ispunct((unsigned char)text[index]) || strchr("(),-+/=;'", text[index]);
	}
}

/*
 * In <code>, a forge makes no mentions, references or emoji. A code span would do that too, but
 * renderers disagree on one that holds a pipe inside a table.
 */
static void write_name(struct page *page, const char *name)
{
	page->printable.size = 0;
	text_append_printable(&page->printable, name);
	const char *text = page->printable.failed ? "" : (const char *)page->printable.data;
	size_t i = 0;

	fputs("<code>", page->out);
	for (; text[i] && (i < MAX_NAME_SIZE || (text[i] & 0xc0) == 0x80); i++) {
		if (is_plain(text, i))
			putc(text[i], page->out);
		else
			fprintf(page->out, "&#%d;", text[i]);
	}
	fputs(text[i] ? "...</code>" : "</code>", page->out);
}

static void write_verdict(FILE *out, const struct difference *difference, size_t changed_count)
{
	size_t count = difference->regression_count;

	if (count)
		fprintf(out, "### %zu regression%s of more than %g points\n\n", count,
			count == 1 ? "" : "s", difference->options.limit);
	else if (difference->options.has_limit)
		fprintf(out, "### No regression of more than %g points\n\n",
			difference->options.limit);
	else if (changed_count)
		fprintf(out, "### %zu change%s beyond noise\n\n", changed_count,
			changed_count == 1 ? "" : "s");
	else
		fputs("### No change beyond noise\n\n", out);
}

static void write_side(struct page *page, const char *label, const char *title,
		       const struct difference_side *side)
{
	fprintf(page->out, "- %s: ", label);
	write_name(page, title);
	if (side->run_count > 1)
		fprintf(page->out, ", %zu runs", side->run_count);
	if (side->lacks_sample_counts) {
		fprintf(page->out,
			", a weight of %s with no sample counts, so the noise is a lower bound\n",
			format_count(side->weight).text);
		return;
	}
	fprintf(page->out, ", %s samples of ", format_count(side->samples).text);
	write_name(page, side->view->columns->name);
	if (side->has_one_unit && !side->view->counts_samples)
		fprintf(page->out, " (%s)", format_weight(side->view, side->weight).text);
	putc('\n', page->out);
}

static void write_change(FILE *out, const struct share_change *change)
{
	const char *mark = change->is_regression ? "**" : "";

	fprintf(out, " %.2f%% | %.2f%% | %s%+.2f%s", change->shares[BEFORE], change->shares[AFTER],
		mark, change->change, mark);
	if (!isnan(change->noise))
		fprintf(out, " ± %.2f", change->noise);
	fputs(" |", out);
}

static void write_row(struct page *page, const struct difference_row *row)
{
	fputs("| ", page->out);
	write_name(page, row->name);
	fputs(difference_row_is_regression(row) ? " (regression) |" : " |", page->out);
	write_change(page->out, &row->self);
	if (!page->options->hides_totals)
		write_change(page->out, &row->total);
	putc('\n', page->out);
}

static bool belongs(const struct page *page, const struct difference *difference,
		    const struct difference_row *row, bool is_beyond_noise)
{
	return difference_row_is_beyond_noise(row) == is_beyond_noise &&
	       difference_row_is_shown(difference, row, page->options->percent_limit);
}

static size_t count_rows(const struct page *page, const struct difference *difference,
			 bool is_beyond_noise)
{
	size_t count = 0;

	vector_for_each(row, &difference->rows)
		count += belongs(page, difference, row, is_beyond_noise);
	return count;
}

static void write_table(struct page *page, const struct difference *difference,
			bool is_beyond_noise)
{
	const struct table_keys *keys = &page->options->keys;
	size_t room = is_beyond_noise ? MAX_ROWS : MAX_QUIET_ROWS;
	size_t count = count_rows(page, difference, is_beyond_noise);
	size_t written = 0;

	fputs(keys->count ? "\n|" : "\n| Function", page->out);
	for (size_t i = 0; i < keys->count; i++) {
		putc(' ', page->out);
		write_name(page, table_key_title(keys, i));
	}
	fputs(page->options->hides_totals
		      ? " | Before | After | Change ± noise |\n|---|--:|--:|--:|\n"
		      : " | Self before | Self after | Change ± noise | Total before | Total after "
			"| "
			"Change ± noise |\n|---|--:|--:|--:|--:|--:|--:|\n",
	      page->out);
	for (int wants_regressions = 1; wants_regressions >= 0; wants_regressions--) {
		vector_for_each(row, &difference->rows) {
			if (written < room && belongs(page, difference, row, is_beyond_noise) &&
			    difference_row_is_regression(row) == wants_regressions) {
				write_row(page, row);
				written++;
			}
		}
	}
	if (count > written)
		fprintf(page->out, "\n%zu more, with smaller changes.\n", count - written);
}

static struct error *write_markdown(const struct difference *difference,
				    const struct export_options *options, FILE *out)
{
	CLEANUP(page_deinit) struct page page = { .out = out, .options = &options->text };
	size_t changed_count = count_rows(&page, difference, true);
	size_t quiet_count = count_rows(&page, difference, false);

	write_verdict(out, difference, changed_count);
	write_side(&page, "Before", options->baseline_title, &difference->sides[BEFORE]);
	write_side(&page, "After", options->title, &difference->sides[AFTER]);
	fputs("- Changes are in percentage points, and shares are of ", out);
	write_name(&page, difference->options.whole);
	putc('\n', out);
	if (changed_count)
		write_table(&page, difference, true);
	if (quiet_count) {
		fprintf(out, "\n<details><summary>%zu within noise</summary>\n", quiet_count);
		write_table(&page, difference, false);
		fputs("\n</details>\n", out);
	}
	return page_finish(&page);
}

const struct exporter markdown_exporter = {
	.name = "markdown",
	.extensions = (const char *const[]){ ".md", ".markdown", NULL },
	.write_changed_rows = write_markdown,
};
