/*
 * Attaches the BPF program to the tracepoints and probes of a plan. A probe on a file is set only
 * in the selected processes, and in their children as the stream tells of them.
 */
#pragma once

#include "sampler/bpf/program.h"
#include "stream/sink.h"

struct tracer;

/* Both are borrowed. */
struct error *tracer_create(const struct plan *plan, struct program *program, struct tracer **out);
void tracer_destroy(struct tracer *tracer);
DEFINE_OWNED(tracer)

/* Takes a fork or an exit. */
struct error *tracer_follow(struct tracer *tracer, const struct event *event);
/* Tells of the processes that ran for a while without their probes. */
struct error *tracer_report(const struct tracer *tracer, uint64_t time, struct sink *sink);
