/* Copies of events that outlive the call which delivered them. */
#pragma once

#include "stream/event.h"

/*
 * These take what a runtime emits, and what the sampler says of a process unless it follows waits
 * or calls. Code has no lines or unwind data, and no stage has seen a sample yet.
 */

/* The bytes of all that the event points at, a multiple of 8. */
size_t event_payload_size(const struct event *event);
/* `payload` has room for that many, and the copy points into it. */
void event_copy(struct event *copy, void *payload, const struct event *event);
