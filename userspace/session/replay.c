#include "session/replay.h"

#include <libgen.h>
#include <string.h>

#include "formats/reader.h"
#include "pipeline/namer.h"
#include "pipeline/tracker.h"
#include "runtimes/stage/runtimes.h"
#include "unwind/unwinder.h"

struct replay {
	const struct replay_options *options;
	const struct reader *reader;
	struct reader_input input;
	struct symbolizer *symbolizer;
};

/* The first stage. Only by begin() does a reader know whether its file needs maps and dumps. */
struct entrance {
	struct sink sink;
	const struct reader_input *input;
	struct sink *runtimes;
};

static struct error *entrance_begin(struct sink *sink, const struct stream_info *info)
{
	struct entrance *entrance = container_of(sink, struct entrance, sink);

	(void)info;
	if (!entrance->input->has_own_names)
		sink->next = entrance->runtimes;
	return NULL;
}

struct error *replay_create(const struct replay_options *options, struct replay **out)
{
	struct symbolizer_options symbolizer_options = {
		.logger = options->logger,
		.symfs = options->symfs,
		.kallsyms = options->kallsyms,
		.build_id_cache = options->build_id_cache,
	};
	OWNED(replay) replay = calloc(1, sizeof(*replay));

	TRY_ALLOC(replay);
	replay->options = options;
	replay->input = (struct reader_input){
		.logger = options->logger,
		.progress = options->progress,
		.progress_context = options->progress_context,
	};
	TRY(reader_open(options->path, &replay->input, &replay->reader));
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
	static const struct sink_operations entrance_operations = { .begin = entrance_begin };
	const struct replay_options *options = replay->options;
	cleanup_free char *path = strdup(options->path);

	TRY_ALLOC(path);
	struct runtimes_options runtimes_options = {
		.logger = options->logger,
		.wants_lines = true,
		.recording_folder = dirname(path),
		.symfs = options->symfs,
	};
	OWNED(sink) namer = NULL;
	OWNED(unwinder) unwinder = NULL;
	OWNED(sink) unwinder_stage = NULL;
	OWNED(sink) tracker = NULL;
	OWNED(runtimes) runtimes = NULL;

	TRY(namer_create(replay->symbolizer, sink, &namer));
	if (options->before_namer)
		options->before_namer->next = namer;
	TRY(unwinder_create(replay->symbolizer, &unwinder));
	TRY(unwinder_stage_create(unwinder, LARGEST_MAX_STACK, options->before_namer ?: namer,
				  &unwinder_stage));
	TRY(tracker_create(replay->symbolizer, unwinder_stage, &tracker));
	TRY(runtimes_create(&runtimes_options, tracker, &runtimes));

	struct entrance entrance = {
		.sink = { &entrance_operations, tracker },
		.input = &replay->input,
		.runtimes = runtimes_stage(runtimes),
	};

	return replay->reader->read(&replay->input, &entrance.sink);
}
