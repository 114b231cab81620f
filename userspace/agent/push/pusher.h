/*
 * The thread that empties the spool into a server, oldest first. It retries, with growing pauses,
 * what may pass later, and drops what the server has refused for good.
 */
#pragma once

#include "agent/push/http.h"
#include "agent/push/spool.h"

struct pusher;

/* All arguments are borrowed. */
struct error *pusher_create(const struct http_options *options, struct spool *spool,
			    struct metrics *metrics, const struct logger *logger,
			    struct pusher **out);
/* Goes on for a few seconds first, unless the server is failing. The rest stays in the spool. */
void pusher_destroy(struct pusher *pusher);
DEFINE_OWNED(pusher)

/* Call after adding to the spool. */
void pusher_wake(struct pusher *pusher);
/* Half the uncompressed size of the smallest profile that was too large, or UINT64_MAX. */
uint64_t pusher_size_limit(const struct pusher *pusher);
