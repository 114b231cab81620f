/*
 * Turns CoreCLR's suspension and collection events, which several threads write out of order, into
 * one RUNTIME_GC event for each collection. A background collection stops the program twice, and
 * its event has the sum of both. A zeroed tracker is empty.
 */
#pragma once

#include "common/vector.h"
#include "formats/nettrace/nettrace.h"
#include "stream/sink.h"

enum gc_event_id {
	GC_START = 1,
	GC_END = 2,
	GC_RESTART_END = 3,
	GC_HEAP_STATS = 4,
	GC_SUSPEND_BEGIN = 9,
};

struct gc_step {
	uint64_t time;
	uint64_t value; /* the collection's number, or the heap's size */
	int thread;
	enum gc_event_id id;
	uint32_t generation;
	bool is_background;
};

struct gc_tracker {
	VECTOR(struct gc_step) steps;
	uint64_t pause_start; /* 0 outside a pause */
	int pause_thread;
	bool has_foreground; /* a collection has started in this pause */
	uint32_t generation;
	bool has_background;
	uint32_t background_number;
	uint64_t background_paused;
	uint64_t background_resumed;
	uint64_t next_heap_time;
};

void gc_tracker_deinit(struct gc_tracker *tracker);

/* Takes any event of the runtime provider, and keeps those that it needs. */
struct error *gc_tracker_add(struct gc_tracker *tracker, struct nettrace_event *event);
/* Reports what had ended by `time`, up to which all events have been added. */
struct error *gc_tracker_settle(struct gc_tracker *tracker, uint64_t time, struct sink *sink);
