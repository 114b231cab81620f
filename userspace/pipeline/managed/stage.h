/*
 * The stage that adds the frames of runtimes that are read from memory. It recognises a runtime in
 * the stacks that user space has unwound, gives the kernel a walker for it, and merges what that
 * emits into each later sample. It comes after the unwinder, in live streams.
 */
#pragma once

#include "sampler/bpf/walker_store.h"
#include "stream/sink.h"
#include "symbolizer/symbolizer.h"
#include "target/target.h"
#include "unwind/unwinder.h"

/* All pointers are borrowed. */
struct managed_options {
	struct symbolizer *symbolizer;
	struct targets *targets;
	struct walker_store *walkers; /* NULL without BPF */
	uint32_t max_stack;
	struct unwinder *unwinder;
};

struct error *managed_stage_create(const struct managed_options *options, struct sink *next,
				   struct sink **out);
/* The part of the stage that must come just before the unwinder: it finds generated code. */
struct sink *managed_stage_front(struct sink *sink);
