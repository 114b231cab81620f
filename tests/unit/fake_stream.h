/* Hand-made named samples, for testing what comes after the namer. */
#pragma once

#include "common/intern.h"
#include "stream/sink.h"

#define FAKE_MAX_DEPTH 16

/* A zeroed stream is ready for fake_stream_begin(). */
struct fake_stream {
	struct sink *sink;
	struct stream_info info;
	struct intern_table names;
	struct site_table sites;
	struct stack_table stacks;
	struct event event; /* what the next sample is made from */
};

extern const struct counter_info fake_clock;
extern const struct module fake_program;
extern const struct module fake_jit;

void fake_stream_deinit(struct fake_stream *stream);
struct error *fake_stream_begin(struct fake_stream *stream, struct sink *sink,
				const struct counter_info *counters, uint32_t count);
/*
 * Sends a sample, a millisecond after the last. `stack` is root first, with | between frames. A
 * frame is a name in the program, "jit:NAME@TIER", or unnamed: "?OFFSET" in the program,
 * "jit?OFFSET" or "kernel?OFFSET". Names that start with "vm_" are Python's C functions, and with
 * "py_" interpreted ones.
 */
struct error *fake_stream_sample(struct fake_stream *stream, const char *stack, uint64_t period);
struct error *fake_stream_late_name(struct fake_stream *stream, const char *name, uint64_t offset,
				    uint64_t size);
