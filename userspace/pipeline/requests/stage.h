/*
 * The stage that labels samples with the request that their thread was working on: Go's pprof
 * labels, and OpenTelemetry's thread context. It finds them in the files that each process maps,
 * and gives the kernel a walker that reads them at each sample.
 *
 * The first samples of a process come before that. For those, one walker that all processes share
 * reads every place where labels could be, and the stage keeps what came from the right one.
 */
#pragma once

#include "sampler/bpf/walker_store.h"
#include "stream/sink.h"
#include "symbolizer/symbolizer.h"
#include "target/target.h"

/* All pointers are borrowed. */
struct requests_options {
	struct symbolizer *symbolizer;
	struct targets *targets;
	struct walker_store *walkers; /* NULL without BPF */
	struct label_set labels;      /* the user's, whose keys no target can set */
};

struct error *requests_stage_create(const struct requests_options *options, struct sink *next,
				    struct sink **out);
