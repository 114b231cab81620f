/*
 * The stages that turn raw samples into whole, named ones, for live sessions and replays alike.
 * pipeline.c lists them in the order in which a sample meets them.
 */
#pragma once

#include "pipeline/calls/prober.h"
#include "pipeline/details.h"
#include "pipeline/services/chooser.h"
#include "sampler/bpf/rule_store.h"
#include "sampler/bpf/walker_store.h"
#include "sampler/options.h"
#include "stream/sink.h"
#include "unwind/unwinder.h"

/* All pointers are borrowed. */
struct pipeline_options {
	struct symbolizer *symbolizer;
	uint32_t max_stack;
	enum sample_detail detail; /* for a replay */

	/* The rest is for live streams. */
	bool is_live;
	struct targets *targets;
	struct rule_store *rules;         /* NULL without BPF */
	struct walker_store *walkers;     /* likewise */
	uint32_t page_misses;             /* as in struct tuning */
	const struct sampled_span *waits; /* NULL if the stream has none */
	bool keeps_code;
	const struct prober_options *prober;    /* or NULL */
	const struct service_options *services; /* or NULL for no labeller */
	struct chooser *chooser;                /* or NULL; needs `services` */
};

/* A zeroed pipeline is empty. */
struct pipeline {
	struct unwinder *unwinder;
	struct service_table *services;
	VECTOR(struct sink *) stages;
	struct sink *first; /* takes the stream */
	struct sink *last;
};

/* `sink` follows the last stage, and is borrowed. Deinit the pipeline after a failure too. */
struct error *pipeline_init(struct pipeline *pipeline, const struct pipeline_options *options,
			    struct sink *sink);
void pipeline_deinit(struct pipeline *pipeline);
