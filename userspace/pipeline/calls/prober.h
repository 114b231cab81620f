/*
 * The stage that sets probes on the functions that allocate, free and throw, in each process as it
 * maps them. It leaves out those that a launch's native hook stands in for. It comes after the
 * tracker, in live streams with BPF.
 */
#pragma once

#include "runtimes/launch.h"
#include "runtimes/options.h"
#include "sampler/bpf/program.h"
#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

/* All pointers are borrowed. */
struct prober_options {
	struct program *program;
	const struct runtimes_options *runtimes; /* the targets, and which of them may be probed */
	const struct launch *launch;             /* whose hooks get their probes at the start */
	/* Its program gets its probes at the start too, so that even its first call is seen. */
	char *const *command;
	int command_pid;
};

struct error *prober_create(const struct prober_options *options, struct symbolizer *symbolizer,
			    struct sink *next, struct sink **out);
