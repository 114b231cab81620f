/* The part of a perf.data that holds the formats of its tracepoints, in trace-cmd's layout. */
#pragma once

#include "common/cursor.h"
#include "common/hash_map.h"
#include "common/intern.h"
#include "stream/event.h"

/* Appends nothing if the stream has no trace events. */
void tracing_data_write(const struct stream_info *info, struct buffer *out);

/* A zeroed one is empty. */
struct tracing_data {
	struct intern_table strings;
	struct hash_map events; /* an id -> its system, its name and its format, ending in NULs */
};

void tracing_data_deinit(struct tracing_data *data);
/* Damage shows as a failed cursor. */
struct error *tracing_data_read(struct tracing_data *data, struct cursor *bytes);
/* Gives a tracepoint its format, and a name if it has none. They belong to `data`. */
void tracing_data_describe(const struct tracing_data *data, struct counter_info *counter);
