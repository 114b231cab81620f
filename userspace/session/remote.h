/* Records a .NET runtime that connects to a port, from its own events. Nothing is sampled here. */
#pragma once

#include "runtimes/dotnet/remote/trace.h"
#include "stream/sink.h"

/* Runs the sink from begin() to finish() once the trace has ended. */
struct error *remote_record(const struct remote_trace_options *options, struct label_set labels,
			    struct sink *sink);
