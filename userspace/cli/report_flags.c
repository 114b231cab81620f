#include <ctype.h>
#include <limits.h>
#include <sys/ioctl.h>

#include "cli/report.h"
#include "common/clock.h"
#include "common/text.h"

#define DEFAULT_PERCENT_LIMIT 0.5
#define DEFAULT_STACK_COUNT 3
#define MAX_LIST_FILE_SIZE (1024 * 1024)

enum {
	FLAG_FORMAT = 256,
	FLAG_WEIGHT,
	FLAG_PID,
	FLAG_TID,
	FLAG_CGROUP,
	FLAG_CONTAINER,
	FLAG_TIME,
	FLAG_SINCE,
	FLAG_UNTIL,
	FLAG_BASELINE_SINCE,
	FLAG_BASELINE_UNTIL,
	FLAG_MAX_STACK,
	FLAG_SYMFS,
	FLAG_INLINE,
	FLAG_NO_INLINE,
	FLAG_TIERS,
	FLAG_ON_CPU,
	FLAG_OFF_CPU,
	FLAG_WALL,
	FLAG_PERCENTAGE,
	FLAG_CHILDREN,
	FLAG_NO_CHILDREN,
	FLAG_PERCENT_LIMIT,
	FLAG_PERIOD,
	FLAG_CALLERS,
	FLAG_CALLEES,
	FLAG_LINES,
	FLAG_STACKS,
	FLAG_COLOR,
	FLAG_NANOSECONDS,
	FLAG_IGNORED,
};

static const struct option long_options[] = {
	{ "input", required_argument, NULL, 'i' },
	{ "output", required_argument, NULL, 'o' },
	{ "format", required_argument, NULL, FLAG_FORMAT },
	{ "event", required_argument, NULL, 'e' },
	{ "weight", required_argument, NULL, FLAG_WEIGHT },
	{ "comms", required_argument, NULL, 'c' },
	{ "pid", required_argument, NULL, FLAG_PID },
	{ "tid", required_argument, NULL, FLAG_TID },
	{ "cpu", required_argument, NULL, 'C' },
	{ "dsos", required_argument, NULL, 'd' },
	{ "symbols", required_argument, NULL, 'S' },
	{ "cgroup", required_argument, NULL, FLAG_CGROUP },
	{ "container", required_argument, NULL, FLAG_CONTAINER },
	{ "time", required_argument, NULL, FLAG_TIME },
	{ "since", required_argument, NULL, FLAG_SINCE },
	{ "until", required_argument, NULL, FLAG_UNTIL },
	{ "baseline-since", required_argument, NULL, FLAG_BASELINE_SINCE },
	{ "baseline-until", required_argument, NULL, FLAG_BASELINE_UNTIL },
	{ "max-stack", required_argument, NULL, FLAG_MAX_STACK },
	{ "symfs", required_argument, NULL, FLAG_SYMFS },
	{ "inline", no_argument, NULL, FLAG_INLINE },
	{ "no-inline", no_argument, NULL, FLAG_NO_INLINE },
	{ "tiers", no_argument, NULL, FLAG_TIERS },
	{ "on-cpu", no_argument, NULL, FLAG_ON_CPU },
	{ "off-cpu", no_argument, NULL, FLAG_OFF_CPU },
	{ "wall", no_argument, NULL, FLAG_WALL },
	{ "percentage", required_argument, NULL, FLAG_PERCENTAGE },
	{ "sort", required_argument, NULL, 's' },
	{ "children", no_argument, NULL, FLAG_CHILDREN },
	{ "no-children", no_argument, NULL, FLAG_NO_CHILDREN },
	{ "percent-limit", required_argument, NULL, FLAG_PERCENT_LIMIT },
	{ "show-nr-samples", no_argument, NULL, 'n' },
	{ "show-total-period", no_argument, NULL, FLAG_PERIOD },
	{ "call-graph", optional_argument, NULL, 'g' },
	{ "inverted", no_argument, NULL, 'G' },
	{ "callers", required_argument, NULL, FLAG_CALLERS },
	{ "callees", required_argument, NULL, FLAG_CALLEES },
	{ "lines", no_argument, NULL, FLAG_LINES },
	{ "stacks", required_argument, NULL, FLAG_STACKS },
	{ "color", required_argument, NULL, FLAG_COLOR },
	{ "stdio-color", required_argument, NULL, FLAG_COLOR },
	{ "fields", required_argument, NULL, 'F' },
	{ "ns", no_argument, NULL, FLAG_NANOSECONDS },
	{ "quiet", no_argument, NULL, 'q' },
	/* perf's flags for what mixprof always does. */
	{ "stdio", no_argument, NULL, FLAG_IGNORED },
	{ "group", no_argument, NULL, FLAG_IGNORED },
	{ "force", no_argument, NULL, 'f' },
	{},
};

/* What the flags say, where the defaults depend on other flags. */
struct parser {
	struct report_request *request;
	uint64_t now;
	int color; /* an index into "auto", "always" and "never" */
	bool has_stack_count;
	uint32_t refused_detail;
};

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

static struct error *parse_either(const char *flag, const char *text, const char *no,
				  const char *yes, bool *out)
{
	*out = strcmp(text, yes) == 0;
	if (*out || strcmp(text, no) == 0)
		return NULL;
	return error_create("%s takes %s or %s, not '%s'", flag, no, yes, text);
}

static struct error *parse_percent(const char *flag, const char *text, double *out)
{
	char *end;

	*out = strtod(text, &end);
	if (end != text && !end[*end == '%'] && *out >= 0 && *out <= 100)
		return NULL;
	return error_create("%s takes a percentage from 0 to 100, not '%s'", flag, text);
}

static struct error *add_name(name_vector *names, const char *text, size_t length)
{
	if (!length)
		return NULL;
	TRY_ALLOC(vector_reserve(names, names->count + 1));
	names->items[names->count] = strndup(text, length);
	TRY_ALLOC(names->items[names->count]);
	names->count++;
	return NULL;
}

static struct error *add_names_from_file(name_vector *names, const char *path)
{
	CLEANUP(buffer_deinit) struct buffer contents = {};

	TRY(file_read(path, MAX_LIST_FILE_SIZE, &contents));
	for (const char *line = (const char *)contents.data; *line; line += strspn(line, "\r\n")) {
		TRY(add_name(names, line, strcspn(line, "\r\n")));
		line += strcspn(line, "\r\n");
	}
	return NULL;
}

/* Commas inside brackets are part of a name: "Cart:Add (int,int)". */
static struct error *parse_names(const char *flag, const char *text, name_vector *names)
{
	size_t count = names->count;

	if (text_starts_with(text, "file://")) {
		TRY(add_names_from_file(names, text + strlen("file://")));
		text = "";
	}
	while (*text) {
		size_t length = 0;

		for (int depth = 0; text[length] && (depth > 0 || text[length] != ','); length++)
			depth += !!strchr("(<[", text[length]) - !!strchr(")>]", text[length]);
		TRY(add_name(names, text, length));
		text += length + (text[length] != '\0');
	}
	return names->count > count ? NULL : error_create("%s needs at least one name", flag);
}

static struct error *parse_ranges(const char *flag, const char *text, range_vector *ranges)
{
	for (char *rest = (char *)text; isdigit((unsigned char)*rest); rest++) {
		struct range range;

		range.first = range.last = strtoull(rest, &rest, 10);
		if (rest[0] == '-' && isdigit((unsigned char)rest[1]))
			range.last = strtoull(rest + 1, &rest, 10);
		if (range.first > range.last || range.last > INT_MAX || (*rest && *rest != ','))
			break;
		TRY_ALLOC(vector_push(ranges, range));
		if (!*rest)
			return NULL;
	}
	return error_create("%s takes numbers and ranges such as 1,4-7, not '%s'", flag, text);
}

/* perf's TYPE,THRESHOLD,ORDER, in any order. */
static struct error *parse_call_graph(struct parser *parser, const char *argument)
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
		} else if (strcmp(word, "callee") == 0) {
			text->layout =
				text->layout == TEXT_TREE ? TEXT_INVERTED_TREE : text->layout;
		} else if (isdigit((unsigned char)*word) && !has_threshold) {
			TRY(parse_percent("-g", word, &text->percent_limit));
			has_threshold = true;
		} else if (strcmp(word, "graph") != 0 && strcmp(word, "caller") != 0 &&
			   strcmp(word, "function") != 0 && strcmp(word, "percent") != 0) {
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

static struct error *parse_count(const char *flag, const char *text, uint64_t lowest, uint32_t *out)
{
	uint64_t number;

	TRY(cli_parse_number(flag, text, lowest, INT_MAX, &number));
	*out = number;
	return NULL;
}

static struct error *parse_text_flag(struct parser *parser, int flag, const char *value)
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
		return parse_percent("--percent-limit", value, &text->percent_limit);
	case FLAG_STACKS:
		parser->has_stack_count = true;
		return parse_count("--stacks", value, 0, &text->stack_count);
	case FLAG_COLOR:
		return parse_choice("--color", value,
				    (const char *const[]){ "auto", "always", "never", NULL },
				    "auto, always or never", &parser->color);
	case 'G':
		/* perf inverts its callee-first tree, which gives the one from the roots. */
		text->layout = TEXT_TREE;
		break;
	case FLAG_LINES:
		text->keys = (struct table_keys){ { KEY_LINE, KEY_FUNCTION }, 2 };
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

static struct error *parse_filter_flag(struct parser *parser, int flag, const char *value)
{
	struct report_request *request = parser->request;
	struct filter *filter = &request->filter;

	switch (flag) {
	case 'c':
		return parse_names("--comms", value, &filter->comms);
	case 'd':
		return parse_names("--dsos", value, &filter->modules);
	case 'S':
		return parse_names("--symbols", value, &filter->symbols);
	case FLAG_CGROUP:
		return parse_names("--cgroup", value, &filter->cgroups);
	case FLAG_CONTAINER:
		return parse_names("--container", value, &filter->containers);
	case FLAG_PID:
		return parse_ranges("--pid", value, &filter->pids);
	case FLAG_TID:
		return parse_ranges("--tid", value, &filter->tids);
	case 'C':
		return parse_ranges("--cpu", value, &filter->cpus);
	case FLAG_TIME:
		request->time_ranges = value;
		return report_parse_time_ranges(value, (struct range){}, &filter->times);
	case FLAG_SINCE:
		return report_parse_moment("--since", value, parser->now, &filter->since);
	case FLAG_UNTIL:
		return report_parse_moment("--until", value, parser->now, &filter->until);
	case FLAG_BASELINE_SINCE:
		return report_parse_moment("--baseline-since", value, parser->now,
					   &request->baseline.since);
	case FLAG_BASELINE_UNTIL:
		return report_parse_moment("--baseline-until", value, parser->now,
					   &request->baseline.until);
	case FLAG_MAX_STACK:
		return parse_count("--max-stack", value, 1, &filter->max_stack);
	default:
		return parse_text_flag(parser, flag, value);
	}
}

static struct error *parse_flag(struct parser *parser, int flag, const char *value)
{
	struct report_request *request = parser->request;
	struct export_options *options = &request->options;

	switch (flag) {
	case FLAG_FORMAT:
		return exporter_find(value, &request->exporter);
	case FLAG_WEIGHT:
		return parse_either("--weight", value, "period", "samples",
				    &options->view.counts_samples);
	case FLAG_PERCENTAGE:
		return parse_either("--percentage", value, "absolute", "relative",
				    &options->view.is_relative);
	case 'F':
		options->script_fields = value;
		return script_check_fields(value);
	case 'i':
		request->input = value;
		break;
	case 'o':
		request->output = strcmp(value, "-") == 0 ? NULL : value;
		break;
	case 'e':
		options->view.events = value;
		break;
	case 'q':
		request->is_quiet = true;
		break;
	case FLAG_SYMFS:
		request->symfs = value;
		break;
	case FLAG_INLINE:
		options->detail |= DETAIL_INLINES;
		parser->refused_detail = 0;
		break;
	case FLAG_NO_INLINE:
		parser->refused_detail = DETAIL_INLINES;
		break;
	case FLAG_TIERS:
		options->detail |= DETAIL_TIERS;
		break;
	case FLAG_NANOSECONDS:
		options->shows_nanoseconds = true;
		break;
	case FLAG_ON_CPU:
		options->view.time = VIEW_ON_CPU;
		break;
	case FLAG_OFF_CPU:
		options->view.time = VIEW_OFF_CPU;
		break;
	case FLAG_WALL:
		options->view.time = VIEW_WALL;
		break;
	default:
		return parse_filter_flag(parser, flag, value);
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

static void settle_text(const struct parser *parser)
{
	struct text_options *text = &parser->request->options.text;
	bool is_terminal = !parser->request->output && isatty(STDOUT_FILENO);

	if (is_terminal)
		text->width = terminal_width();
	text->has_color =
		parser->color == 1 || (parser->color == 0 && is_terminal && terminal_wants_color());
	if (text->percent_limit < 0)
		text->percent_limit = is_terminal || text->layout == TEXT_TREE ||
						      text->layout == TEXT_INVERTED_TREE
					      ? DEFAULT_PERCENT_LIMIT
					      : 0;
	if (!parser->has_stack_count && !text->keys.count && !text->hides_totals &&
	    !parser->request->filter.modules.count && !parser->request->filter.symbols.count)
		text->stack_count = DEFAULT_STACK_COUNT;
}

static struct error *check_window(const char *prefix, uint64_t since, uint64_t until)
{
	if (until && since >= until)
		return error_create("--%ssince must be earlier than --%suntil", prefix, prefix);
	return NULL;
}

struct error *report_parse_flags(int argc, char **argv, const char *format,
				 struct report_request *request)
{
	struct parser parser = { .request = request, .now = clock_read(CLOCK_REALTIME) };
	struct export_options *options = &request->options;

	*request = (struct report_request){ .options.logger = &cli_logger };
	options->text.percent_limit = -1;
	for (int flag; (flag = cli_next_option(argc, argv, "i:o:e:c:C:d:S:s:F:g::Gnqf",
					       long_options)) != -1;) {
		/* As in perf, -g may take its value from the next word. */
		if (flag == 'g' && !optarg && optind < argc && argv[optind][0] != '-')
			optarg = argv[optind++];
		TRY(parse_flag(&parser, flag, optarg));
	}
	TRY(check_window("", request->filter.since, request->filter.until));
	TRY(check_window("baseline-", request->baseline.since, request->baseline.until));
	if (!request->exporter && request->output && strcmp(format, "text") == 0)
		request->exporter = exporter_for_path(request->output);
	if (!request->exporter)
		TRY(exporter_find(format, &request->exporter));
	if (options->script_fields && request->exporter != &script_exporter)
		return error_create("-F chooses the fields of script; for a table, use --sort");
	options->detail |= request->exporter->detail | table_keys_detail(&options->text.keys);
	options->detail &= ~parser.refused_detail;
	settle_text(&parser);
	return NULL;
}

void report_request_deinit(struct report_request *request)
{
	filter_deinit(&request->filter);
}
