#include <limits.h>

#include "cli/commands.h"
#include "cli/listening.h"
#include "cli/report/report.h"
#include "common/clock.h"
#include "common/suggestion.h"
#include "common/text.h"
#include "formats/gcdump/writer.h"
#include "formats/heap_report.h"
#include "formats/text/page.h"
#include "session/heap.h"

#define DEFAULT_BUFFER_SIZE (UINT64_C(1) << 30)

struct settings {
	struct report_request request;
	int pid;
	struct listening listening;
	uint64_t delay;
	const char *earlier;
	const char *type;
	const char *snapshot_path; /* where -o names a .gcdump */
	uint32_t number;
	uint64_t buffer_size;
};

/* A graph and what is worked out from it. */
struct snapshot {
	char title[PATH_MAX];
	struct heap_graph graph;
	struct heap_types types;
	struct profile *profile; /* for the formats of stacks */
};

static void snapshot_deinit(struct snapshot *snapshot)
{
	heap_graph_deinit(&snapshot->graph);
	heap_types_deinit(&snapshot->types);
	profile_destroy(snapshot->profile);
}

#define AT(member) FLAG_FIELD(struct settings, member)

static const struct flag flags[] = {
	{ "-p, --pid PID", "a .NET process, or a Mono with the hook; it pauses for this",
	  flag_number, AT(pid), 1, INT_MAX },
	{ "-i, --input FILE", "a .gcdump, or a .nettrace or .mlpd with a snapshot", flag_text,
	  AT(request.input) },
	LISTENING_FLAGS(struct settings),
	{ "--after SECONDS", "let that runtime run this long first (default: 2)", flag_duration,
	  AT(delay) },
	{ "-o, --output FILE",
	  "save the snapshot as FILE.gcdump, or the report in the format\nthat FILE's extension "
	  "implies",
	  flag_text, AT(request.output) },
	{ "--diff OLDER", "show the growth since the snapshot in that file", flag_text,
	  AT(earlier) },
	{ "--paths TYPE", "show what keeps the objects of a type alive", flag_text, AT(type) },
	{ "--format FORMAT",
	  "text or json for types; folded, html, svg, pprof or speedscope\nfor a flame graph of "
	  "retained size",
	  report_parse_format, AT(request.exporter) },
	{ "--snapshot N", "of the input's snapshots, from 1 (default: the last)", flag_number,
	  AT(number), 1, INT_MAX },
	{ "--buffer SIZE", "what .NET may take for its listing (default: 1G)", flag_size,
	  AT(buffer_size), 1 << 20 },
	{ "--percent-limit P", "hide types that retain under P% (default: 0.5 on a terminal)",
	  flag_percent, AT(request.options.text.percent_limit) },
	{},
};

static bool shows_types(const struct settings *settings)
{
	return settings->request.exporter == &text_exporter ||
	       settings->request.exporter == &json_exporter;
}

static struct error *settle_output(struct settings *settings)
{
	struct report_request *request = &settings->request;
	const char *path = request->output;

	if (path && strcmp(path, "-") == 0)
		path = request->output = NULL;
	if (path &&
	    (text_ends_with(path, ".gcdump") || (!request->exporter && !exporter_for_path(path))))
		settings->snapshot_path = take(request->output);
	if (!request->exporter)
		request->exporter =
			request->output ? exporter_for_path(request->output) : &text_exporter;
	if (!request->exporter->write || request->exporter == &mlpd_exporter ||
	    (settings->earlier && !request->exporter->write_difference && !shows_types(settings)))
		return error_create("%s is no format for %s", request->exporter->name,
				    settings->earlier ? "the growth of a heap" : "a heap");
	if (settings->type && !shows_types(settings))
		return error_create("--paths is for the text and json formats");
	return report_settle_text(request);
}

static struct error *parse_flags(struct settings *settings, int argc, char **argv)
{
	struct report_request *request = &settings->request;

	TRY(flags_parse(argc, argv, settings));
	if (!request->input && optind < argc)
		request->input = argv[optind++];
	TRY(flags_check_end(argc, argv));
	TRY(listening_check(&settings->listening));
	if (!!settings->pid + !!request->input + !!settings->listening.address != 1)
		return error_create(
			"name either a process with -p or --listen-runtime, or a snapshot with -i");
	if (!request->input && settings->number)
		return error_create("--snapshot picks one from a file");
	return settle_output(settings);
}

static struct error *analyse(const struct settings *settings, struct snapshot *snapshot)
{
	CLEANUP(heap_tree_deinit) struct heap_tree tree = {};
	CLEANUP(vector_deinit) heap_path_vector paths = {};

	TRY(heap_graph_credit_statics(&snapshot->graph));
	TRY(heap_tree_of_dominators(&tree, &snapshot->graph));
	if (shows_types(settings))
		return heap_types_init(&snapshot->types, &snapshot->graph, &tree);
	TRY(heap_paths_of_tree(&paths, &snapshot->graph, &tree));
	/* Frames are types, so a state machine must keep its name. */
	TRY(profile_create(
		&(struct profile_options){ settings->request.exporter->detail | DETAIL_RAW_FRAMES,
					   NULL, settings->request.exporter->max_time_buckets },
		&snapshot->profile));
	return heap_fill_profile(&snapshot->graph, &paths, snapshot->profile);
}

/* Only the names of its types are needed from here on. */
static void drop_objects(struct heap_graph *graph)
{
	vector_deinit(&graph->nodes);
	vector_deinit(&graph->addresses);
	vector_deinit(&graph->edges);
}

static struct error *load_earlier(const struct settings *settings, struct snapshot *snapshot)
{
	snprintf(snapshot->title, sizeof(snapshot->title), "%s", settings->earlier);
	TRY(heap_read(settings->earlier, 0, &cli_logger, &snapshot->graph));
	TRY(analyse(settings, snapshot));
	drop_objects(&snapshot->graph);
	return NULL;
}

static struct error *load(const struct settings *settings, struct snapshot *snapshot)
{
	struct heap_graph *graph = &snapshot->graph;

	if (settings->request.input) {
		snprintf(snapshot->title, sizeof(snapshot->title), "%s", settings->request.input);
		return heap_read(settings->request.input, settings->number, &cli_logger, graph);
	}
	if (settings->pid) {
		TRY(heap_take(settings->pid, settings->buffer_size, &cli_logger, graph));
	} else {
		struct port_options port = listening_start(&settings->listening);

		TRY(heap_take_remote(&port, settings->delay, settings->buffer_size, graph));
	}
	snprintf(snapshot->title, sizeof(snapshot->title), "%s (pid %d)", graph->process,
		 graph->pid);
	if (graph->pause)
		log_warning(&cli_logger, "it was paused for %s",
			    format_duration(graph->pause).text);
	return NULL;
}

/* Without the namespace, if that leaves one type. */
static struct error *find_type(const struct heap_types *types, const char *wanted,
			       const struct heap_type **out)
{
	struct suggestion suggestion = { .word = wanted };
	const struct heap_type *other = NULL;

	*out = NULL;
	vector_for_each(row, &types->rows) {
		size_t rest = strlen(row->name) - strlen(wanted);

		suggestion_consider(&suggestion, row->name);
		if (!row->now.objects || !text_ends_with(row->name, wanted) ||
		    (rest && !strchr(".+/", row->name[rest - 1])))
			continue;
		other = rest ? *out : NULL;
		*out = row;
		if (!rest)
			break;
	}
	if (other)
		return error_create("'%s' may be %s or %s; give the whole name", wanted,
				    other->name, (*out)->name);
	return *out ? NULL
		    : suggestion_append(
			      &suggestion,
			      error_create("the heap has no object of the type '%s'", wanted),
			      "without --paths, it lists its types");
}

static int compare_paths(const void *left, const void *right, void *paths)
{
	const struct heap_path *all = paths;
	uint32_t a = *(const uint32_t *)left;
	uint32_t b = *(const uint32_t *)right;

	return compare_u64(all[b].objects, all[a].objects) ?: compare_u64(a, b);
}

static struct error *find_paths(const struct snapshot *snapshot, const char *wanted,
				heap_path_vector *paths, u32_vector *chosen,
				uint64_t *unrooted_count)
{
	CLEANUP(heap_tree_deinit) struct heap_tree tree = {};
	const struct heap_type *type;

	TRY(find_type(&snapshot->types, wanted, &type));
	assert(type);
	TRY(heap_tree_of_shortest_paths(&tree, &snapshot->graph));
	TRY(heap_paths_of_tree(paths, &snapshot->graph, &tree));
	uint64_t rooted_count = 0;

	for (size_t i = 0; i < tree.count; i++) {
		const struct heap_node *node = &snapshot->graph.nodes.items[tree.nodes[i]];

		rooted_count += heap_type_name(&snapshot->graph, node->type) == type->name &&
				heap_node_is_object(&snapshot->graph, tree.nodes[i]);
	}
	*unrooted_count = type->now.objects - rooted_count;
	for (uint32_t i = 0; i < paths->count; i++) {
		if (paths->items[i].name != type->name)
			continue;
		TRY_ALLOC(vector_push(chosen, i));
		rooted_count -= paths->items[i].objects;
	}
	paths->items[HEAP_OVERFLOW_PATH].objects = rooted_count;
	TRY_ALLOC(!rooted_count || vector_push(chosen, HEAP_OVERFLOW_PATH));
	vector_sort_with(chosen, compare_paths, paths->items);
	return NULL;
}

static struct error *write_types(const struct settings *settings, struct snapshot *snapshot,
				 const struct snapshot *earlier, FILE *out)
{
	CLEANUP(vector_deinit) heap_path_vector paths = {};
	CLEANUP(vector_deinit) u32_vector chosen = {};
	struct heap_report report = { snapshot->title,
				      &snapshot->graph,
				      &snapshot->types,
				      earlier->title,
				      settings->earlier ? &earlier->graph : NULL,
				      settings->type ? &paths : NULL,
				      &chosen };

	if (settings->earlier)
		TRY(heap_types_compare(&snapshot->types, &earlier->types));
	if (settings->type)
		TRY(find_paths(snapshot, settings->type, &paths, &chosen, &report.unrooted_count));
	if (settings->request.exporter == &text_exporter)
		return heap_report_write_text(&report, &settings->request.options.text, out);
	heap_report_write_json(&report, out);
	return NULL;
}

static struct error *write_stacks(const struct settings *settings, const struct snapshot *snapshot,
				  const struct snapshot *earlier, FILE *out)
{
	struct export_options options = settings->request.options;
	struct view views[2];

	options.title = snapshot->title;
	options.baseline_title = earlier->title;
	TRY(view_init(&views[0], snapshot->profile, &options.view));
	if (!settings->earlier)
		return settings->request.exporter->write(&views[0], &options, out);
	TRY(view_init(&views[1], earlier->profile, &options.view));
	return settings->request.exporter->write_difference(&views[1], &views[0], &options, out);
}

static void warn_of_unnamed_types(const struct heap_graph *graph)
{
	size_t count = 0;

	for (uint32_t type = 0; type < graph->types.values.count; type++)
		count += text_starts_with(heap_type_name(graph, type), HEAP_UNNAMED_TYPE_PREFIX);
	if (count)
		log_warning(&cli_logger,
			    "%zu types have no name; .NET names a type for only one snapshot while "
			    "a trace has type events on, as 'mixprof record COMMAND' does and "
			    "'record -p' does not",
			    count);
}

static struct error *check_whole(const struct snapshot *snapshot)
{
	warn_of_unnamed_types(&snapshot->graph);
	if (!*snapshot->graph.shortfall)
		return NULL;
	return error_create("the snapshot of %s is incomplete: %s%s", snapshot->title,
			    snapshot->graph.shortfall,
			    strstr(snapshot->graph.shortfall, "buffer")
				    ? "; take it with a larger --buffer"
				    : "");
}

/* The output is opened first, so that a bad path does not cost the process a pause. */
static struct error *show_heap(const struct settings *settings)
{
	const char *inputs[] = { settings->earlier ?: settings->request.input,
				 settings->request.input, NULL };
	CLEANUP(snapshot_deinit) struct snapshot earlier = {};
	CLEANUP(snapshot_deinit) struct snapshot snapshot = {};
	CLEANUP(output_deinit) struct output output = {};

	TRY(output_open(&output,
			settings->snapshot_path
				? &(struct report_request){ .output = settings->snapshot_path }
				: &settings->request,
			inputs));
	if (settings->earlier)
		TRY(load_earlier(settings, &earlier));
	TRY(load(settings, &snapshot));
	if (settings->snapshot_path) {
		TRY(gcdump_write(&snapshot.graph, output.file));
		TRY(output_commit(&output));
		output_deinit(&output);
		TRY(output_open(&output, &settings->request, inputs));
	}
	TRY(analyse(settings, &snapshot));
	TRY((shows_types(settings) ? write_types(settings, &snapshot, &earlier, output.file)
				   : write_stacks(settings, &snapshot, &earlier, output.file)));
	TRY(output_commit(&output));
	return check_whole(&snapshot) ?: check_whole(&earlier);
}

static int run(int argc, char **argv)
{
	struct settings settings = { .request.options = { .logger = &cli_logger,
							  .text.percent_limit = -1 },
				     .delay = 2 * SECOND,
				     .buffer_size = DEFAULT_BUFFER_SIZE };
	struct error *error = parse_flags(&settings, argc, argv);

	return error ? command_usage_error(error) : cli_exit_status(show_heap(&settings));
}

const struct command heap_command = {
	.name = "heap",
	.summary = "show what fills the heap of a .NET or Mono process, and what holds it",
	.usage = "usage: mixprof heap (-p PID | -i FILE) [-o FILE.gcdump] [FLAGS]\n\n"
		 "Exits with 1 after its report if the snapshot is incomplete.\n\n",
	.flags = { flags },
	.run = run,
};
