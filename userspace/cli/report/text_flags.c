/* The flags that shape the text format. */
#include <ctype.h>
#include <limits.h>
#include <sys/ioctl.h>

#include "cli/report/flags.h"

#define DEFAULT_PERCENT_LIMIT 0.5
#define DEFAULT_STACK_COUNT 3

/* `words` ends in NULL, and `hint` lists them. */
static struct error *parse_choice(const char *flag, const char *text, const char *const *words,
				  const char *hint, int *out)
{
	for (*out = 0; words[*out]; ++*out) {
		if (strcmp(words[*out], text) == 0)
			return NULL;
	}
	return error_create("%s takes %s, not '%s'", flag, hint, text);
}

struct error *report_parse_percent(const char *flag, const char *text, double *out)
{
	char *end;

	*out = strtod(text, &end);
	if (end != text && !end[*end == '%'] && *out >= 0 && *out <= 100)
		return NULL;
	return error_create("%s takes a percentage from 0 to 100, not '%s'", flag, text);
}

/* perf's TYPE,THRESHOLD,ORDER, in any order. */
static struct error *parse_call_graph(struct report_parser *parser, const char *argument)
{
	struct text_options *text = &parser->request->options.text;
	cleanup_free char *words = strdup(argument ? argument : "");
	bool has_threshold = false;
	char *state;

	TRY_ALLOC(words);
	text->layout = TEXT_TREE;
	for (char *word = strtok_r(words, ",", &state); word; word = strtok_r(NULL, ",", &state)) {
		if (strcmp(word, "none") == 0 || strcmp(word, "flat") == 0) {
			text->layout = TEXT_TABLE;
			text->stack_count = strcmp(word, "flat") == 0 ? UINT_MAX : 0;
			parser->has_stack_count = true;
		} else if (strcmp(word, "folded") == 0) {
			parser->request->exporter = &folded_exporter;
		} else if (strcmp(word, "count") == 0) {
			parser->request->options.view.counts_samples = true;
		} else if (strcmp(word, "callee") == 0) {
			text->layout =
				text->layout == TEXT_TREE ? TEXT_INVERTED_TREE : text->layout;
		} else if (isdigit((unsigned char)*word) && !has_threshold) {
			TRY(report_parse_percent("-g", word, &text->percent_limit));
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

static struct error *focus_on(struct text_options *text, enum text_layout layout,
			      const char *function)
{
	if (text->function && strcmp(text->function, function) != 0)
		return error_create("--callers and --callees take the same function");
	text->layout = text->function && text->layout != layout ? TEXT_CALLERS_AND_CALLEES : layout;
	text->function = function;
	return NULL;
}

struct error *report_parse_text_flag(struct report_parser *parser, int flag, const char *value)
{
	struct text_options *text = &parser->request->options.text;

	switch (flag) {
	case 's':
		return table_keys_parse(value, &text->keys);
	case 'g':
		return parse_call_graph(parser, value);
	case FLAG_CALLERS:
		return focus_on(text, TEXT_CALLERS, value);
	case FLAG_CALLEES:
		return focus_on(text, TEXT_CALLEES, value);
	case FLAG_PERCENT_LIMIT:
		return report_parse_percent("--percent-limit", value, &text->percent_limit);
	case FLAG_STACKS:
		parser->has_stack_count = true;
		return report_parse_count("--stacks", value, 0, &text->stack_count);
	case FLAG_COLOR:
		return parse_choice("--color", value,
				    (const char *const[]){ "auto", "always", "never", NULL },
				    "auto, always or never", &parser->color);
	case 't':
		if (!*value)
			return error_create("-t needs a separator, such as a comma");
		text->separator = value;
		break;
	case FLAG_LINES:
		text->keys = (struct table_keys){ { KEY_LINE, KEY_FUNCTION }, .count = 2 };
		text->hides_totals = true;
		break;
	case FLAG_CHILDREN:
	case FLAG_NO_CHILDREN:
		text->orders_by_total = flag == FLAG_CHILDREN;
		text->hides_totals = flag == FLAG_NO_CHILDREN;
		break;
	default:
		text->shows_samples |= flag == 'n';
		text->shows_period |= flag == FLAG_PERIOD;
	}
	return NULL;
}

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

struct error *report_settle_text(struct report_parser *parser)
{
	struct text_options *text = &parser->request->options.text;
	bool is_terminal = !parser->request->output && isatty(STDOUT_FILENO);

	if (parser->fields)
		TRY(parse_fields(parser->fields, text));
	/* perf inverts its callee-first tree, which gives the one from the roots. */
	if (parser->has_short_g && !text->function)
		text->layout = TEXT_TREE;
	if (is_terminal && !text->separator)
		text->width = terminal_width();
	text->has_color =
		parser->color == 1 || (parser->color == 0 && is_terminal && terminal_wants_color());
	if (text->percent_limit < 0)
		text->percent_limit = is_terminal || text->layout == TEXT_TREE ||
						      text->layout == TEXT_INVERTED_TREE
					      ? DEFAULT_PERCENT_LIMIT
					      : 0;
	if (!parser->has_stack_count && !text->keys.count && !text->hides_totals &&
	    !text->separator && !parser->request->filter.modules.count &&
	    !parser->request->filter.symbols.count)
		text->stack_count = DEFAULT_STACK_COUNT;
	return NULL;
}
