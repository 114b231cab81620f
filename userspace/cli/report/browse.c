/* report --tui: top's table over a recording, and a pager for annotations. */
#include <poll.h>

#include "cli/report/report.h"
#include "cli/sampling.h"
#include "cli/top/table.h"

#define SIGNAL_CHECK_MILLISECONDS 250

struct browser {
	struct report_request *request;
	struct sink closer; /* ranks each stream as it ends */
	struct ranker *ranker;
	struct quality quality;
	struct top_table table;
	struct terminal *terminal;
	struct error *failure; /* of the last annotation */

	char *annotation; /* NULL while the table shows */
	VECTOR(char *) lines;
	size_t first_line;
};

static void browser_deinit(struct browser *browser)
{
	terminal_destroy(browser->terminal);
	top_table_deinit(&browser->table);
	ranker_destroy(browser->ranker);
	quality_deinit(&browser->quality);
	error_destroy(browser->failure);
	free(browser->annotation);
	vector_deinit(&browser->lines);
}

static struct error *rank_stream(struct sink *sink)
{
	return ranker_advance(container_of(sink, struct browser, closer)->ranker, 1, 0);
}

static struct error *load(struct browser *browser)
{
	struct report_request *request = browser->request;
	OWNED(sink) counter = NULL;
	OWNED(sink) filter = NULL;

	browser->table.owner = top_owner_of(&request->options.text.keys);
	TRY(ranker_create(request->options.detail & (DETAIL_RAW_FRAMES | DETAIL_TIERS),
			  &browser->ranker));
	TRY(ranker_set_owner(browser->ranker, browser->table.owner));
	browser->closer = SINK(ranker_sink(browser->ranker), .finish = rank_stream);
	TRY(quality_stage_create(&browser->quality, &browser->closer, &counter));
	TRY(filter_stage_create(&request->filter, counter, &filter));
	TRY(report_replay(request, request->input, filter));
	TRY(report_explain_choice(request, request->input));
	browser->table.ranker = browser->ranker;
	browser->table.quality = &browser->quality;
	browser->table.title = request->input;
	browser->table.orders_by_total = request->options.text.orders_by_total;
	return top_table_update(&browser->table);
}

static struct error *open_annotation(struct browser *browser)
{
	struct report_request *request = browser->request;
	const char *name = browser->table.rows.items[browser->table.cursor].function->name;
	cleanup_free char *text = NULL;
	size_t size;
	cleanup_file FILE *out = open_memstream(&text, &size);

	TRY_ALLOC(out);
	name_vector_deinit(&request->filter.symbols);
	TRY(name_vector_add(&request->filter.symbols, name, strlen(name)));
	request->options.text = (struct text_options){};
	TRY(report_annotate(request, out));
	TRY_ALLOC(fclose(take(out)) == 0);
	browser->lines.count = browser->first_line = 0;
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
		TRY_ALLOC(vector_push(&browser->lines, line));
	browser->annotation = take(text);
	return NULL;
}

static void scroll(struct browser *browser, int key)
{
	size_t page = browser->table.page_rows;
	size_t line = browser->first_line;

	if (key == TOP_KEY_UP || key == 'k' || key == TOP_KEY_PAGE_UP)
		line -= min_u64(line, key == TOP_KEY_PAGE_UP ? page : 1);
	else if (key == TOP_KEY_DOWN || key == 'j' || key == TOP_KEY_PAGE_DOWN || key == ' ')
		line += key == TOP_KEY_DOWN || key == 'j' ? 1 : page;
	else if (key == TOP_KEY_HOME || key == TOP_KEY_END)
		line = key == TOP_KEY_END ? SIZE_MAX : 0;
	else if (key == TOP_KEY_ESCAPE || key == TOP_KEY_LEFT || key == TOP_KEY_BACKSPACE ||
		 key == 'q')
		free(take(browser->annotation));
	browser->first_line =
		min_u64(line, browser->lines.count - min_u64(browser->lines.count, page));
}

static void draw_annotation(struct browser *browser)
{
	size_t width;
	size_t height;

	terminal_clear(browser->terminal, &width, &height);
	for (size_t row = 0; row + 1 < height && browser->first_line + row < browser->lines.count;
	     row++) {
		const char *line = browser->lines.items[browser->first_line + row];
		double percent = strtod(line, NULL);

		terminal_line(browser->terminal, row, false);
		terminal_cell(browser->terminal,
			      percent >= 5     ? STYLE_HOT
			      : percent >= 0.5 ? STYLE_WARM
					       : STYLE_PLAIN,
			      SIZE_MAX, line);
	}
	terminal_line(browser->terminal, height - 1, false);
	terminal_cell(browser->terminal, STYLE_FAINT, SIZE_MAX, "Esc back  arrows scroll");
	terminal_show(browser->terminal);
}

static struct error *press(struct browser *browser, int key, bool *quits)
{
	error_destroy(take(browser->failure));
	if (browser->annotation && key != TOP_KEY_HANGUP)
		scroll(browser, key);
	else if (key == 'a' && !browser->table.is_typing && browser->table.rows.count)
		browser->failure = open_annotation(browser);
	else
		TRY(top_table_press(&browser->table, key, quits));
	browser->table.warning = browser->failure ? browser->failure->message : NULL;
	return NULL;
}

struct error *report_browse(struct report_request *request)
{
	CLEANUP(browser_deinit) struct browser browser = { request };

	if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) || strcmp(request->input, "-") == 0)
		return error_create(
			"--tui needs a terminal, and a recording in a file; leave it out for text");
	if (request->sample_detail > SAMPLE_DETAIL_FIELDS)
		return error_create(
			"--tui shows functions; leave it out for branches and memory accesses");
	TRY(load(&browser));
	sampling_catch_signals();
	TRY(terminal_create(&browser.terminal));
	request->has_screen = true;
	for (bool quits = false, is_stale = true; !quits && !sampling_is_interrupted();) {
		if (is_stale && browser.annotation)
			draw_annotation(&browser);
		else if (is_stale)
			TRY(top_table_draw(&browser.table, browser.terminal));
		int key = terminal_key(browser.terminal);

		is_stale = key != TOP_KEY_NONE;
		if (is_stale)
			TRY(press(&browser, key, &quits));
		else
			poll(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1,
			     SIGNAL_CHECK_MILLISECONDS);
	}
	return NULL;
}
