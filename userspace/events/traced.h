/* Turns the names of tracepoints, probes and breakpoints into requests. */
#pragma once

#include "events/open.h"

typedef VECTOR(struct counter_request) counter_request_vector;

/*
 * Appends a request for each event that `name` stands for, or none if it is not of these kinds. It
 * may end in modifiers, which are cut off and given back. Text goes to `strings`. A probe's format
 * gets an id that differs for each `index`.
 */
struct error *trace_events_find(char *name, uint32_t index, struct intern_table *strings,
				counter_request_vector *requests, const char **modifiers);
/* For a name that no kind of event knows: why it is no tracepoint, or NULL if it is not like one.
 */
struct error *trace_events_explain(const char *name);
