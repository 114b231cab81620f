/*
 * All that a live session knows of some of its processes, and the stages that use it. A session has
 * one shard, or several behind a router. They share only the kernel's tables and the sink.
 */
#pragma once

#include "pipeline/pipeline.h"
#include "runtimes/stage/runtimes.h"
#include "sampler/sampler.h"
#include "session/session.h"

/* A zeroed shard is empty. */
struct shard {
	struct targets *targets;
	struct runtimes *runtimes;
	struct symbolizer *symbolizer;
	struct sink *first;       /* takes the stream */
	struct pipeline pipeline; /* comes after the runtimes */
};

/* How many shards the options and the machine call for. */
struct error *shards_choose_count(const struct session_options *options, struct sampler *sampler,
				  uint32_t *count);

/* Shard 0 gets the command. All pointers are borrowed. Deinit it after a failure too. */
struct error *shard_init(struct shard *shard, uint32_t index,
			 const struct session_options *options);
/* Builds the stages, which end in `sink`. `chooser` may be NULL. */
struct error *shard_connect(struct shard *shard, const struct session_options *options,
			    struct sampler *sampler, struct chooser *chooser, const char *hostname,
			    struct sink *sink);
/* Comes before the sampler and the chooser are destroyed. */
void shard_deinit(struct shard *shard);
