/*
 * The thread that empties the spool into a server. A new window is tried at once, whatever else
 * waits. What has failed, or has waited through a failure, is the backlog, which goes at a slow
 * pace and with growing pauses.
 */
#pragma once

#include "agent/push/destination.h"

struct pusher;

/* Both arguments are borrowed. */
struct error *pusher_create(const struct destination *destination,
			    const struct push_context *context, struct pusher **out);
/* Goes on for a few seconds first, unless the server is failing. The rest stays in the spool. */
void pusher_destroy(struct pusher *pusher);
DEFINE_OWNED(pusher)

/* Call after adding to the spool. */
void pusher_wake(struct pusher *pusher);
/* Half the uncompressed size of the smallest request that was too large, or UINT64_MAX. */
uint64_t pusher_size_limit(const struct pusher *pusher);
