/* The callbacks that Mono makes, in two groups. Neither may run before the writer has started. */
#pragma once

#include "formats/jit/mono_events_format.h"
#include "hook/options.h"

/* Methods, trampolines and the chunks that hold them. */
void code_callbacks_subscribe(void *profiler, const struct options *options);
/* Names the trampolines that are older than the hook, once Mono can say where they are. */
void announce_early_trampolines(void);

/* Collections, threads and the loader. */
void runtime_callbacks_subscribe(void *profiler);
/* Sends a runtime event, unless Mono is shutting down. Safe while the world is stopped. */
void report_event(struct mono_record record, const char *name, const void *detail);
