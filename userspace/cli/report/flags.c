#include "cli/report/flags.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>

#include "common/clock.h"
#include "common/text.h"

#define MAX_LIST_FILE_SIZE (1024 * 1024)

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
	{ "kallsyms", required_argument, NULL, FLAG_KALLSYMS },
	{ "full-source-path", no_argument, NULL, FLAG_FULL_PATHS },
	{ "reltime", no_argument, NULL, FLAG_RELATIVE_TIME },
	{ "inline", no_argument, NULL, FLAG_INLINE },
	{ "no-inline", no_argument, NULL, FLAG_NO_INLINE },
	{ "tiers", no_argument, NULL, FLAG_TIERS },
	{ "first", required_argument, NULL, FLAG_FIRST },
	{ "cover", required_argument, NULL, FLAG_COVER },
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
	{ "field-separator", required_argument, NULL, 't' },
	{ "hide-call-graph", no_argument, NULL, FLAG_HIDE_STACKS },
	{ "header", no_argument, NULL, FLAG_HEADER },
	{ "header-only", no_argument, NULL, FLAG_HEADER_ONLY },
	{ "buildid-dir", required_argument, NULL, FLAG_BUILD_ID_CACHE },
	{ "ns", no_argument, NULL, FLAG_NANOSECONDS },
	{ "quiet", no_argument, NULL, 'q' },
	/* perf's flags for what mixprof always does. */
	{ "stdio", no_argument, NULL, FLAG_IGNORED },
	{ "group", no_argument, NULL, FLAG_IGNORED },
	{ "ignore-vmlinux", no_argument, NULL, FLAG_IGNORED },
	{ "demangle", no_argument, NULL, FLAG_IGNORED },
	{ "force", no_argument, NULL, 'f' },
	{},
};

static struct error *parse_either(const char *flag, const char *text, const char *no,
				  const char *yes, bool *out)
{
	*out = strcmp(text, yes) == 0;
	if (*out || strcmp(text, no) == 0)
		return NULL;
	return error_create("%s takes %s or %s, not '%s'", flag, no, yes, text);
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

struct error *report_parse_count(const char *flag, const char *text, uint64_t lowest, uint32_t *out)
{
	uint64_t number;

	TRY(cli_parse_number(flag, text, lowest, INT_MAX, &number));
	*out = number;
	return NULL;
}

static struct error *parse_filter_flag(struct report_parser *parser, int flag, const char *value)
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
		return report_parse_count("--max-stack", value, 1, &filter->max_stack);
	default:
		return report_parse_text_flag(parser, flag, value);
	}
}

static struct error *parse_flag(struct report_parser *parser, int flag, const char *value)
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
		parser->fields = value;
		break;
	case 'G':
		parser->has_short_g = true;
		break;
	case FLAG_HIDE_STACKS:
		options->hides_stacks = true;
		break;
	case FLAG_HEADER:
	case FLAG_HEADER_ONLY:
		request->header = flag == FLAG_HEADER ? HEADER_FIRST : HEADER_ONLY;
		break;
	case FLAG_BUILD_ID_CACHE:
		request->build_id_cache = value;
		break;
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
	case FLAG_KALLSYMS:
		request->kallsyms = value;
		return access(value, R_OK) ? error_from_errno(errno, "cannot read %s", value)
					   : NULL;
	case FLAG_FULL_PATHS:
		options->view.has_full_paths = true;
		break;
	case FLAG_RELATIVE_TIME:
		options->has_relative_times = true;
		break;
	case FLAG_INLINE:
		options->detail |= DETAIL_INLINES;
		parser->refused_detail = 0;
		break;
	case FLAG_NO_INLINE:
		parser->refused_detail = DETAIL_INLINES;
		break;
	case FLAG_FIRST:
		return cli_parse_duration("--first", value, &options->aot.first_time);
	case FLAG_COVER:
		TRY(report_parse_percent("--cover", value, &options->aot.coverage));
		return options->aot.coverage ? NULL : error_create("--cover 0 would list nothing");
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

static struct error *check_window(const char *prefix, uint64_t since, uint64_t until)
{
	if (until && since >= until)
		return error_create("--%ssince must be earlier than --%suntil", prefix, prefix);
	return NULL;
}

static const struct exporter *infer_exporter(const char *path)
{
	const struct exporter *exporter = exporter_for_path(path);
	const char *extension = strrchr(text_base_name(path), '.');

	if (!exporter && extension)
		log_warning(&cli_logger,
			    "no format has the extension %s, so writing text; choose one with "
			    "--format, or use .html for a flame graph",
			    extension);
	return exporter;
}

struct error *report_parse_flags(int argc, char **argv, const char *format,
				 struct report_request *request)
{
	struct report_parser parser = { .request = request, .now = clock_read(CLOCK_REALTIME) };
	struct export_options *options = &request->options;

	*request = (struct report_request){ .options.logger = &cli_logger,
					    .build_id_cache = cli_build_id_cache() };
	options->text.percent_limit = -1;
	for (int flag; (flag = cli_next_option(argc, argv, "i:o:e:c:C:d:S:s:F:t:g::Gnqf",
					       long_options)) != -1;) {
		/* As in perf, -g may take its value from the next word. */
		if (flag == 'g' && !optarg && optind < argc && argv[optind][0] != '-')
			optarg = argv[optind++];
		TRY(parse_flag(&parser, flag, optarg));
	}
	TRY(check_window("", request->filter.since, request->filter.until));
	TRY(check_window("baseline-", request->baseline.since, request->baseline.until));
	if (!request->exporter && request->output && strcmp(format, "text") == 0)
		request->exporter = infer_exporter(request->output);
	if (!request->exporter)
		TRY(exporter_find(format, &request->exporter));
	if (request->header && request->exporter != &script_exporter &&
	    request->exporter != &text_exporter)
		return error_create("--header is for the text and script formats");
	if ((options->aot.first_time || options->aot.coverage) &&
	    request->exporter != &aot_profile_exporter)
		return error_create(
			"--first and --cover choose the methods of --format aotprofile");
	if (request->exporter == &script_exporter) {
		options->script_fields = parser.fields;
		options->hides_stacks |= parser.has_short_g;
		TRY(script_check_fields(parser.fields));
	} else {
		TRY(report_settle_text(&parser));
	}
	options->detail |= request->exporter->detail | table_keys_detail(&options->text.keys);
	options->detail &= ~parser.refused_detail;
	return NULL;
}

void report_request_deinit(struct report_request *request)
{
	filter_deinit(&request->filter);
}
