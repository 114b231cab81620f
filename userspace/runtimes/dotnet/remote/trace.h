/* Traces a runtime that has connected to a port, from its start if it waits for that. */
#pragma once

#include "runtimes/dotnet/remote/port.h"

#define REMOTE_TRACE_MAX_GIGABYTES 4

struct remote_trace_options {
	struct port_options port;
	uint64_t duration; /* from its connecting; 0 for no limit */
	int kept_fd;       /* also gets the trace, as it comes; or -1 */
};

/*
 * Gives a temporary file for the nettrace reader. A trace that ends early is no error: what has
 * arrived is kept, with one warning.
 */
struct error *remote_trace(const struct remote_trace_options *options, FILE **out);
