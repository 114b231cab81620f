/* The callbacks that Mono makes, in three groups. None may run before the writer has started. */
#pragma once

#include "formats/jit/mono_events_format.h"
#include "hook/mono/options.h"

/* Methods, trampolines and the chunks that hold them. */
void code_callbacks_subscribe(void *profiler, const struct options *options);
/* Names the trampolines that are older than the hook, once Mono can say where they are. */
void announce_early_trampolines(void);

/* Collections, threads and the loader. */
void runtime_callbacks_subscribe(void *profiler);
/* Sends a runtime event, unless Mono is shutting down. Safe while the world is stopped. */
void report_event(struct mono_record record, const char *name, const void *detail);

/* Allocations, throws and monitors. */
void call_callbacks_subscribe(void *profiler, const struct options *options);
/* A callback for each allocation is slow, so it is there only while a recorder wants them. */
void follow_allocation_probe(void);
/* For after a collection, on a thread that Mono knows, with the collector's lock released. */
void report_collected_objects(void);
