/* Prints a trace event's fields as its format says, with libtraceevent, which is loaded here. */
#pragma once

#include "stream/event.h"

struct trace_printer;

/* `*out` is NULL if the stream has no trace events. */
struct error *trace_printer_create(const struct stream_info *info, struct trace_printer **out);
void trace_printer_destroy(struct trace_printer *printer);
DEFINE_OWNED(trace_printer)

/* Appends text that is safe on a terminal. */
void trace_printer_append(struct trace_printer *printer, const struct sample *sample,
			  struct buffer *out);
