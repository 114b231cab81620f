/* Sends a file of any supported format through the pipeline, so that `sink` sees named samples. */
#pragma once

#include "formats/wasm_names.h"
#include "pipeline/details.h"
#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

struct replay;

struct replay_options {
	const struct logger *logger;
	const char *path; /* "-" is standard input */
	enum sample_detail detail;
	bool wants_inlines;  /* as frames, where the file itself lists them */
	bool wants_outcomes; /* of waits, for sums; see pipeline/waits/outcomes.h */
	const char *symfs;
	const char *kallsyms;
	const char *build_id_cache;
	const struct wasm_names *wasm_names; /* or NULL */
	void (*progress)(void *context, uint64_t done, uint64_t size);
	void *progress_context;
};

/* Opens the file and tells its format. `options` must outlive the replay. */
struct error *replay_create(const struct replay_options *options, struct replay **out);
void replay_destroy(struct replay *replay);
DEFINE_OWNED(replay)

/* For sinks that want source lines. */
struct symbolizer *replay_symbolizer(struct replay *replay);
/* Runs once, from the sink's begin() to its finish(). */
struct error *replay_run(struct replay *replay, struct sink *sink);
