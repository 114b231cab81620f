/* The flags that shape the text format. */
#include <ctype.h>
#include <limits.h>
#include <sys/ioctl.h>

#include "cli/report/report.h"
#include "common/text.h"
#include "profile/origin/own_rows.h"

#define DEFAULT_PERCENT_LIMIT 0.5
#define DEFAULT_STACK_COUNT 3

/* perf's TYPE,THRESHOLD,ORDER, in any order. */
static struct error *parse_call_graph(const struct flag_use *use)
{
	struct report_request *request = use->field;
	struct text_options *text = &request->options.text;
	cleanup_free char *words = strdup(use->text ?: "");
	bool has_threshold = false;
	char *state;

	TRY_ALLOC(words);
	text->layout = TEXT_TREE;
	for (char *word = strtok_r(words, ",", &state); word; word = strtok_r(NULL, ",", &state)) {
		if (strcmp(word, "none") == 0 || strcmp(word, "flat") == 0) {
			text->layout = TEXT_TABLE;
			text->stack_count = strcmp(word, "flat") == 0 ? UINT_MAX : 0;
			text->has_stack_count = true;
		} else if (strcmp(word, "folded") == 0) {
			request->exporter = &folded_exporter;
		} else if (strcmp(word, "count") == 0) {
			request->options.view.counts_samples = true;
		} else if (strcmp(word, "callee") == 0) {
			text->layout =
				text->layout == TEXT_TREE ? TEXT_INVERTED_TREE : text->layout;
		} else if (isdigit((unsigned char)*word) && !has_threshold) {
			TRY(flag_percent(
				&(struct flag_use){ use->flag, "-g", word, &text->percent_limit }));
			has_threshold = true;
		} else if (strcmp(word, "graph") != 0 && strcmp(word, "caller") != 0 &&
			   strcmp(word, "function") != 0 && strcmp(word, "percent") != 0 &&
			   strcmp(word, "period") != 0) {
			return error_create(
				"-g takes graph, flat, folded or none, a threshold, and "
				"caller or callee, not '%s'",
				word);
		}
	}
	return NULL;
}

static struct error *focus_on(const struct flag_use *use)
{
	struct text_options *text = use->field;
	enum text_layout layout = use->flag->lowest;
	const char *function = use->text;

	if (text->function && strcmp(text->function, function) != 0)
		return error_create("--callers and --callees take the same function");
	text->layout = text->function && text->layout != layout ? TEXT_CALLERS_AND_CALLEES : layout;
	text->function = function;
	return NULL;
}

static struct error *parse_keys(const struct flag_use *use)
{
	if (text_ends_with(use->text, ".py") || text_ends_with(use->text, ".pl"))
		return error_create(
			"-s takes keys to sort by, and runs no scripts; pipe the output to yours");
	return table_keys_parse(use->text, use->field);
}

static struct error *parse_stack_count(const struct flag_use *use)
{
	container_of(use->field, struct text_options, stack_count)->has_stack_count = true;
	return flag_number(use);
}

static struct error *parse_separator(const struct flag_use *use)
{
	return *use->text ? flag_text(use) : error_create("-t needs a separator, such as a comma");
}

static struct error *show_lines(const struct flag_use *use)
{
	struct text_options *text = use->field;

	text->keys = (struct table_keys){ { KEY_LINE, KEY_FUNCTION }, .count = 2 };
	text->hides_totals = true;
	return NULL;
}

static struct error *choose_totals(const struct flag_use *use)
{
	struct text_options *text = use->field;

	text->orders_by_total = use->flag->lowest;
	text->hides_totals = !use->flag->lowest;
	return NULL;
}

#define AT REQUEST_FIELD

const struct flag report_table_flags[] = {
	{ NULL, "Text:" },
	{ "-s, --sort KEYS",
	  "group by comm, pid, tid, cpu, cgroup, container, dso, sym,\n"
	  "srcfile, srcline, runtime, time, wait, waker or a label\n(default: dso,sym; diff: sym)",
	  parse_keys, AT(options.text.keys) },
	{ "--children", "order by total rather than self", choose_totals, AT(options.text), true },
	{ "--no-children", "show self only", choose_totals, AT(options.text), false },
	{ "--percent-limit P", "hide what is below P% (default: 0.5 on a terminal and for -g)",
	  flag_percent, AT(options.text.percent_limit) },
	{},
};

const struct flag report_text_flags[] = {
	{ "-n, --show-nr-samples", "add that column", flag_true, AT(options.text.shows_samples) },
	{ "--show-total-period", "likewise", flag_true, AT(options.text.shows_period) },
	{ "-F, --fields FIELDS", "overhead, overhead_children, sample, period and keys", flag_text,
	  AT(fields) },
	{ "-t, --field-separator TEXT", "put this between columns, and no padding", parse_separator,
	  AT(options.text.separator) },
	{ "--lines", "the hottest source lines", show_lines, AT(options.text) },
	{ "-g, --call-graph [caller|callee]", "the call tree, from the roots or the leaves",
	  parse_call_graph },
	{ "-G, --inverted", NULL, flag_true, AT(has_short_g) },
	{ "--callers FUNCTION", "the tree above a function", focus_on, AT(options.text),
	  TEXT_CALLERS },
	{ "--callees FUNCTION", "the tree below it", focus_on, AT(options.text), TEXT_CALLEES },
	{ "--stacks N", "list the N hottest stacks (default: 3)", parse_stack_count,
	  AT(options.text.stack_count), 0, INT_MAX },
	{ "--own PATTERNS", "functions, modules or source files that are the program's own",
	  flag_names, AT(options.view.own_code.included) },
	{ "--not-own PATTERNS", "those that are not; * stands for any text", flag_names,
	  AT(options.view.own_code.excluded) },
	{ "--percentage absolute|relative", "of all samples, or of those that were chosen",
	  flag_choice, AT(options.view.is_relative) },
	{ "--color auto|always|never", "(default: auto)", flag_choice, AT(color) },
	{ "--stdio-color auto|always|never", NULL, flag_choice, AT(color) },
	{},
};

static unsigned terminal_width(void)
{
	const char *columns = getenv("COLUMNS");
	unsigned long chosen = columns ? strtoul(columns, NULL, 10) : 0;
	struct winsize size = {};

	if (chosen && chosen <= USHRT_MAX)
		return chosen;
	return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

static bool terminal_wants_color(void)
{
	const char *no_color = getenv("NO_COLOR");
	const char *terminal = getenv("TERM");

	return !(no_color && *no_color) && !(terminal && strcmp(terminal, "dumb") == 0);
}

/* perf's -F: the columns of figures to show, and keys that come before those of --sort. */
static struct error *parse_fields(const char *fields, struct text_options *text)
{
	cleanup_free char *words = strdup(fields + (*fields == '+'));
	struct table_keys keys = {};
	char *state;

	TRY_ALLOC(words);
	text->hides_totals |= *fields != '+';
	for (char *word = strtok_r(words, ",", &state); word; word = strtok_r(NULL, ",", &state)) {
		struct table_keys named;

		if (strcmp(word, "overhead_children") == 0) {
			text->hides_totals = false;
		} else if (strcmp(word, "sample") == 0) {
			text->shows_samples = true;
		} else if (strcmp(word, "period") == 0) {
			text->shows_period = true;
		} else {
			TRY(table_keys_parse(word, &named));
			TRY(table_keys_append(&keys, &named));
		}
	}
	if (*fields == '+' && !text->keys.count)
		text->keys = TABLE_KEYS_BY_FUNCTION;
	TRY(table_keys_append(&keys, &text->keys));
	text->keys = keys;
	return NULL;
}

/* Whoever chooses the table's columns, order or rows gets only that table, as scripts expect. */
static bool wants_answers(const struct report_request *request)
{
	const struct text_options *text = &request->options.text;

	if (request->exporter != &text_exporter)
		return request->exporter == &json_exporter;
	return text->layout == TEXT_TABLE && (!text->keys.count || keys_split_waits(&text->keys)) &&
	       !request->fields && !text->separator && !text->hides_totals &&
	       !text->orders_by_total && !text->shows_samples && !text->shows_period &&
	       !request->filter.modules.count && !request->filter.symbols.count;
}

void report_plan_answers(struct report_request *request)
{
	struct export_options *options = &request->options;

	if (keys_split_waits(&options->text.keys) && !options->view.time && !options->view.events)
		options->view.time = VIEW_OFF_CPU;
	if (wants_answers(request))
		options->detail |= DETAIL_ORIGINS | DETAIL_PROCESS |
				   (options->view.time == VIEW_WALL ? DETAIL_THREAD : 0);
}

struct error *report_settle_text(struct report_request *request)
{
	struct text_options *text = &request->options.text;
	bool is_terminal = !request->output && isatty(STDOUT_FILENO);

	if (request->fields)
		TRY(parse_fields(request->fields, text));
	/* perf inverts its callee-first tree, which gives the one from the roots. */
	if (request->has_short_g && !text->function)
		text->layout = TEXT_TREE;
	if (is_terminal && !text->separator)
		text->width = terminal_width();
	text->has_color = request->color == COLOR_ALWAYS ||
			  (request->color == COLOR_AUTO && is_terminal && terminal_wants_color());
	if (text->percent_limit < 0)
		text->percent_limit = is_terminal || text->layout == TEXT_TREE ||
						      text->layout == TEXT_INVERTED_TREE
					      ? DEFAULT_PERCENT_LIMIT
					      : 0;
	if (!text->has_stack_count && !text->keys.count && !text->hides_totals &&
	    !text->separator && !request->filter.modules.count && !request->filter.symbols.count)
		text->stack_count = DEFAULT_STACK_COUNT;
	return NULL;
}
