#include <errno.h>
#include <limits.h>
#include <sys/stat.h>

#include "cli/report/sources.h"
#include "common/clock.h"
#include "common/text.h"
#include "formats/text/header.h"
#include "pipeline/labeller.h"
#include "profile/build/live.h"
#include "profile/build/process_filter.h"
#include "profile/fold/fold.h"
#include "session/replay.h"
#include "stream/known_labels.h"
#include "stream/wait.h"

#define PROGRESS_DELAY (300 * MILLISECOND)
#define PROGRESS_INTERVAL (100 * MILLISECOND)

struct reading {
	struct report_request *request;
	struct sink *sink;
	struct profile *profile; /* the sink's, or NULL */
	bool is_silent;
	size_t file_index;
	size_t file_count;
	uint64_t next_progress;
	struct sink watcher; /* comes before `sink` */
	bool has_used_file;  /* the sink has taken an event of the current one */
	bool has_several_sources;
	char folder[PATH_MAX];   /* of the current file */
	size_t unlabelled_count; /* of files in which a sample had no service */
};

static struct error *note_event(struct sink *sink, struct event *event)
{
	container_of(sink, struct reading, watcher)->has_used_file = true;
	return sink_consume(sink->next, event);
}

/* Such a file has no single samples to list, and its addresses are made up. */
static struct error *check_stream(struct sink *sink, const struct stream_info *info)
{
	const struct reading *reading = container_of(sink, struct reading, watcher);

	if (!info->counter_count || !info->counters[0].is_summed || reading->profile ||
	    reading->is_silent || !reading->sink)
		return NULL;
	return error_create("it holds only sums, and script, annotate, --tui and the mlpd and AOT "
			    "formats need a recording");
}

static void show_progress(void *context, uint64_t done, uint64_t size)
{
	struct reading *reading = context;
	uint64_t now = clock_now();

	/* A streamed format on the terminal is its own sign of progress. */
	if (now < reading->next_progress || reading->request->has_screen ||
	    (!reading->profile && isatty(STDOUT_FILENO)))
		return;
	reading->next_progress = now + PROGRESS_INTERVAL;
	if (reading->file_count > 1)
		cli_progress("mixprof: reading file %zu of %zu", reading->file_index + 1,
			     reading->file_count);
	else if (size)
		cli_progress("mixprof: reading, %.0f%% of %.0f MB",
			     100 * (double)done / (double)size, (double)size / 1e6);
	else
		cli_progress("mixprof: reading, %.0f MB so far", (double)done / 1e6);
}

static struct error *read_file(struct reading *reading, const char *path)
{
	struct report_request *request = reading->request;
	struct replay_options options = {
		.logger = reading->is_silent || request->has_screen ? NULL : &cli_logger,
		.path = path,
		.detail = request->sample_detail,
		.wants_inlines = request->options.detail & DETAIL_INLINES,
		.wants_outcomes = reading->profile,
		.symfs = request->symfs,
		.kallsyms = request->kallsyms,
		.build_id_cache = request->build_id_cache,
		.wasm_names = &request->wasm_names,
		.progress = show_progress,
		.progress_context = reading,
	};
	OWNED(replay) replay = NULL;
	OWNED(sink) fold = NULL;
	OWNED(sink) labeller = NULL;
	struct replay_labels labels = { reading->has_several_sources ? reading->folder : NULL };

	reading->has_used_file = false;
	TRY(replay_create(&options, &replay));
	request->options.symbolizer = replay_symbolizer(replay);
	if (reading->profile)
		profile_use_symbolizer(reading->profile, request->options.symbolizer);
	reading->watcher = SINK(reading->sink, .begin = check_stream, .consume = note_event);
	if (!(request->options.detail & DETAIL_RAW_FRAMES))
		TRY(fold_stage_create(&reading->watcher, &fold));

	struct sink *sink = fold ?: &reading->watcher;

	if (reading->has_several_sources || report_needs_services(request) ||
	    report_uses_label(request, HOST_LABEL))
		TRY(replay_labeller_create(&labels, sink, &labeller));

	struct header_stage header =
		header_stage(reading->is_silent ? NULL : request->header_out, labeller ?: sink);
	struct error *error = replay_run(replay, &header.sink);

	reading->unlabelled_count += labels.lacked_service;
	request->options.symbolizer = NULL;
	return error;
}

static bool is_source(const path_vector *sources, const char *path)
{
	vector_for_each(source, sources) {
		if (strcmp(*source, path) == 0)
			return true;
	}
	return false;
}

static void enter_folder(struct reading *reading, const char *path)
{
	int length = (int)(text_base_name(path) - path);

	snprintf(reading->folder, sizeof(reading->folder), "%.*s", length ? length - 1 : 1,
		 length ? path : ".");
}

static struct error *read_files(struct reading *reading, const path_vector *sources,
				const path_vector *files)
{
	const struct exporter *exporter = reading->request->exporter;
	const char *place = sources->count == 1 ? sources->items[0] : "those folders";
	size_t read_count = 0;

	if (files->count > 1 && exporter->create_sink && !exporter->takes_several_streams)
		return error_create(
			"the %s format holds one recording; name one of the files in %s",
			exporter->name, place);
	reading->file_count = files->count;
	reading->has_several_sources = sources->count > 1;
	for (reading->file_index = 0; reading->file_index < files->count; reading->file_index++) {
		const char *path = files->items[reading->file_index];
		const char *name = sources->count > 1 ? path : text_base_name(path);

		enter_folder(reading, path);
		struct error *error = read_file(reading, path);

		/*
		 * A running agent deletes old files, and a folder may hold some that are no
		 * recordings. To go on after any other failure would give a result that only looks
		 * complete.
		 */
		if (!error)
			read_count++;
		else if (files->count == 1 || is_source(sources, path))
			return error;
		else if (reading->has_used_file || (error->code && error->code != ENOENT))
			return error_wrap(error, "stopped at %s", name);
		else
			log_error(reading->is_silent ? NULL : &cli_logger,
				  error_wrap(error, "skipping %s", name));
	}
	return read_count ? NULL : error_create("no recording in %s could be read", place);
}

static void explain_services(const struct reading *reading)
{
	const struct report_request *request = reading->request;
	size_t count = reading->unlabelled_count;

	if (reading->is_silent || request->has_screen)
		return;
	if (count && report_needs_services(request))
		log_warning(
			&cli_logger,
			"%zu recording%s samples with no stored service, so it is worked out from "
			"their cgroups and process names, without OTEL_ variables or past pods",
			count, count == 1 ? " has" : "s have");
}

static struct error *read_path(struct reading *reading, const char *path)
{
	CLEANUP(paths_deinit) path_vector sources = {};
	CLEANUP(paths_deinit) path_vector files = {};

	TRY(report_list_sources(reading->request, path, &sources));
	TRY(report_list_files(reading->request, &sources, &files));
	reading->next_progress = clock_now() + PROGRESS_DELAY;
	struct error *error = read_files(reading, &sources, &files);

	cli_progress_clear();
	if (!error)
		explain_services(reading);
	return error;
}

struct span_finder {
	struct sink sink;
	struct interval span;
	const struct stream_info *info;
};

static struct error *begin_span(struct sink *sink, const struct stream_info *info)
{
	container_of(sink, struct span_finder, sink)->info = info;
	return NULL;
}

static struct error *widen_span(struct sink *sink, struct event *event)
{
	struct span_finder *finder = container_of(sink, struct span_finder, sink);
	struct interval *span = &finder->span;

	if (event->kind != EVENT_SAMPLE)
		return NULL;
	span->first = min_u64(span->first, event->time - sample_duration(finder->info, event));
	span->last = max_u64(span->last, event->time);
	return NULL;
}

static bool is_pipe(const char *path)
{
	struct stat status;

	return strcmp(path, "-") == 0 || (stat(path, &status) == 0 && S_ISFIFO(status.st_mode));
}

/* A first pass, to find the times of the first and last samples that `filter` keeps. */
static struct error *find_span(struct report_request *request, const char *path,
			       const struct filter *filter, struct interval *out)
{
	struct span_finder finder = { SINK(NULL, .begin = begin_span, .consume = widen_span),
				      .span.first = UINT64_MAX };
	OWNED(sink) stage = NULL;

	TRY(filter_stage_create(filter, &finder.sink, &stage));
	TRY(read_path(&(struct reading){ request, stage, .is_silent = true }, path));
	*out = (struct interval){ min_u64(finder.span.first, finder.span.last), finder.span.last };
	return NULL;
}

static struct error *resolve_time_shares(struct report_request *request, const char *path)
{
	struct interval span;

	if (!request->time_ranges || !strchr(request->time_ranges, '%'))
		return NULL;
	if (is_pipe(path))
		return error_create("--time with percentages needs a file, not a pipe");
	TRY(find_span(request, path, &(struct filter){}, &span));
	return report_parse_time_ranges(request->time_ranges, span, &request->filter.times);
}

static struct error *choose_time_step(struct report_request *request, const char *path,
				      uint64_t *step)
{
	struct interval span = {};

	if (!table_keys_have(&request->options.text.keys, KEY_TIME))
		return NULL;
	if (!request->time_step && !is_pipe(path)) {
		TRY(resolve_time_shares(request, path));
		TRY(find_span(request, path, &request->filter, &span));
	}
	*step = request->time_step ?: report_choose_time_step(span.last - span.first);
	return NULL;
}

static struct error *read_chosen(struct reading reading, const char *path)
{
	CLEANUP(live_allocations_deinit) struct live_allocations live = {};
	struct report_request *request = reading.request;
	OWNED(sink) processes = NULL;

	TRY(resolve_time_shares(request, path));
	census_destroy(take(request->census));
	TRY(census_create(&request->filter, &request->census));
	TRY(process_filter_create(&request->filter, reading.sink, &processes));
	reading.sink = census_stage(request->census, processes);
	if (!request->shows_only_live)
		return read_path(&reading, path);
	if (is_pipe(path))
		return error_create(
			"--live reads the recording twice, so it needs a file, not a pipe");
	TRY(read_path(
		&(struct reading){ request, live_allocations_watch(&live), .is_silent = true },
		path));
	TRY(live_allocations_choose(&live, reading.sink, &reading.sink));
	return read_path(&reading, path);
}

struct error *report_replay(struct report_request *request, const char *path, struct sink *sink)
{
	return read_chosen((struct reading){ .request = request, .sink = sink }, path);
}

struct error *report_extend_profile(struct report_request *request, const char *path,
				    struct profile *profile)
{
	return read_chosen((struct reading){ request, profile_sink(profile), .profile = profile },
			   path);
}

struct error *report_load_profile(struct report_request *request, const char *path,
				  struct profile **out)
{
	CLEANUP(paths_deinit) path_vector sources = {};

	TRY(report_list_sources(request, path, &sources));
	if (sources.count > 1)
		TRY(report_tell_hosts_apart(request));

	struct profile_options options = {
		.detail = request->options.detail,
		.filter = &request->filter,
		.max_time_buckets = request->exporter->max_time_buckets,
	};
	OWNED(profile) profile = NULL;

	TRY(choose_time_step(request, path, &options.time_step));
	TRY(profile_create(&options, &profile));
	TRY(report_extend_profile(request, path, profile));
	*out = take(profile);
	return NULL;
}
