/*
 * The first stage after the rings. It drops the task and mapping records of processes that are not
 * selected, and makes sure that the stream has described a process and its cgroup before their
 * first sample, from /proc if need be. It tells the table of targets of each fork, exec, exit and
 * round.
 *
 * Once records may be lost, a process keeps only the mappings that /proc still shows unchanged, or
 * none if it is gone. It gets the others when the stream reaches the time of that reading. Its
 * announced code stays, unless it may be another program by then.
 */
#pragma once

#include "pipeline/router.h"
#include "sampler/options.h"
#include "stream/sink.h"
#include "symbolizer/symbolizer.h"
#include "target/target.h"

/* The first three are borrowed. */
struct error *proc_scan_create(const struct selection *selection, struct targets *targets,
			       struct symbolizer *symbolizer, struct sink *next, struct sink **out);
/* Describes the selected processes that are already running: with a `router`, those of `shard`. */
struct error *proc_scan_start(struct sink *sink, uint64_t time, const struct router *router,
			      uint32_t shard);
