/*
 * A filter on a trace event's fields, in the kernel's language (Documentation/trace/events.rst).
 * The kernel applies its own filters only after BPF programs have run, and has none for probes.
 */
#pragma once

#include "stream/trace_format.h"

struct trace_filter;

/* `format` is that of the event `name`. */
struct error *trace_filter_create(const char *name, const char *format, const char *text,
				  struct trace_filter **out);
void trace_filter_destroy(struct trace_filter *filter);
DEFINE_OWNED(trace_filter)

bool trace_filter_matches(struct trace_filter *filter, const void *raw, size_t size);
