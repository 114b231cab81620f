/*
 * Turns .NET's events of allocations, contention and exceptions into samples, which go to a sink
 * without a pid. Their stacks are the runtime's own, so they hold only managed frames.
 */
#pragma once

#include "bpf/abi/byte_sampler.h"
#include "common/hash_map.h"
#include "formats/nettrace/nettrace.h"
#include "stream/sink.h"

/* From the runtime's manifest, ClrEtwAll.man. */
enum call_event_id {
	ALLOCATION_TICK = 10,
	EXCEPTION_THROWN = 80,
	CONTENTION_START = 81,
	CONTENTION_STOP = 91,
	ALLOCATION_SAMPLED = 303, /* from .NET 10 on */
};

/* Of the provider Microsoft-DotNETRuntimeMonoProfiler. */
enum mono_call_event_id {
	MONO_CLASS_LOAD = 16,
	MONO_VTABLE_LOAD = 19,
	MONO_ALLOCATION = 39,
	MONO_VTABLE_NAME = 63,
};

/* Set the first three fields, and zero the rest. */
struct clr_calls {
	struct sink *sink;
	/* A sample's counter is an index into these. Other kinds of event are left out. */
	const struct counter_info *counters;
	uint32_t counter_count;

	bool has_unbiased_samples; /* so the ticks that come beside them are left out */
	struct byte_sampler sampler;
	struct hash_map waits;      /* by thread */
	struct hash_map mono_types; /* a class or a vtable -> an id in `names` */
	struct intern_table names;
	u64_vector addresses;
	struct buffer text;
	struct buffer labels;
};

void clr_calls_deinit(struct clr_calls *calls);
/* Takes any event. Allocations are thinned to their counter's period, if it has one. */
struct error *clr_calls_add(struct clr_calls *calls, struct nettrace_event *event);

/* Gives a sample the event's stack, which `addresses` then holds. */
struct error *nettrace_read_stack(struct nettrace_event *event, u64_vector *addresses,
				  struct sample *sample);
