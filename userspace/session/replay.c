#include "session/replay.h"

#include <libgen.h>
#include <string.h>

#include "formats/reader.h"
#include "pipeline/pipeline.h"
#include "pipeline/waits/outcomes.h"
#include "runtimes/adapter.h"
#include "runtimes/stage/runtimes.h"

struct replay {
	const struct replay_options *options;
	const struct reader *reader;
	struct reader_input input;
	struct symbolizer *symbolizer;
};

/*
 * The first stage. It puts the runtimes stage next if the file needs perf maps and jitdumps, which
 * a reader knows only once it calls begin().
 */
struct router {
	struct sink sink;
	const struct reader_input *input;
	struct sink *runtimes;
};

static struct error *choose_route(struct sink *sink, const struct stream_info *info)
{
	struct router *router = container_of(sink, struct router, sink);

	(void)info;
	if (!router->input->has_own_names)
		sink->next = router->runtimes;
	return NULL;
}

struct error *replay_create(const struct replay_options *options, struct replay **out)
{
	struct symbolizer_options symbolizer_options = {
		.logger = options->logger,
		.symfs = options->symfs,
		.kallsyms = options->kallsyms,
		.build_id_cache = options->build_id_cache,
		.runtime_of_file = adapters_runtime_of_file,
		.rename = options->wasm_names && options->wasm_names->offsets.count
				  ? wasm_names_find
				  : NULL,
		.rename_context = options->wasm_names,
	};
	OWNED(replay) replay = calloc(1, sizeof(*replay));

	TRY_ALLOC(replay);
	replay->options = options;
	replay->input = (struct reader_input){
		.logger = options->logger,
		.wants_inlines = options->wants_inlines,
		.progress = options->progress,
		.progress_context = options->progress_context,
	};
	TRY(reader_open(options->path, &replay->input, &replay->reader));
	if (!replay->reader->read)
		return error_create("%s is a heap snapshot; open it with 'mixprof heap -i'",
				    replay->input.path);
	TRY(symbolizer_create(&symbolizer_options, &replay->symbolizer));
	replay->input.symbolizer = replay->symbolizer;
	*out = take(replay);
	return NULL;
}

void replay_destroy(struct replay *replay)
{
	if (!replay)
		return;
	symbolizer_destroy(replay->symbolizer);
	close_pointer(&replay->input.fd);
	free(replay);
}

struct symbolizer *replay_symbolizer(struct replay *replay)
{
	return replay->symbolizer;
}

struct error *replay_run(struct replay *replay, struct sink *sink)
{
	const struct replay_options *options = replay->options;
	cleanup_free char *path = strdup(options->path);

	TRY_ALLOC(path);
	struct runtimes_options runtimes_options = {
		.logger = options->logger,
		.wants_lines = true,
		.recording_folder = dirname(path),
		.symfs = options->symfs,
	};
	struct pipeline_options pipeline_options = {
		.symbolizer = replay->symbolizer,
		.max_stack = LARGEST_MAX_STACK,
		.detail = options->detail,
	};
	CLEANUP(pipeline_deinit) struct pipeline pipeline = {};
	OWNED(runtimes) runtimes = NULL;
	OWNED(sink) outcomes = NULL;

	TRY(pipeline_init(&pipeline, &pipeline_options, sink));
	TRY(runtimes_create(&runtimes_options, pipeline.first, &runtimes));

	struct router router = {
		.sink = SINK(pipeline.first, .begin = choose_route),
		.input = &replay->input,
		.runtimes = runtimes_stage(runtimes),
	};

	if (options->wants_outcomes)
		TRY(wait_outcomes_create(&router.sink, &outcomes));
	return replay->reader->read(&replay->input, outcomes ?: &router.sink);
}
