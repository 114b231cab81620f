/*
 * Pyroscope's older endpoint, which takes one profile a request, with its series in the query. It
 * is the fallback, and a spool of version 1 holds such requests.
 */
#pragma once

#include "agent/push/pyroscope/batch.h"
#include "agent/push/spool.h"

#define INGEST_PATH "/ingest"

/* Appends the path and the query. What their notation cannot hold becomes "_". */
struct error *ingest_append_path(const struct batched *profile, struct buffer *out);
/*
 * Makes a batch of a taken item of version 1, and of those after it that are of the same window
 * and fit in `max_size`. Sent singly, a full spool would pass the server's limit on age first.
 */
struct error *ingest_upgrade(struct spool *spool, struct spooled *item, size_t max_size);
