/*
 * The requests that wait to be pushed, in files that outlive the agent. Each is named for the wall
 * time at which it came. When the spool is full, the oldest go. One thread may add while another
 * takes. A file is a line of text and a body:
 *
 *	version 2   "mixprof spool 2 FORMAT PROFILES CRC32", then what that format's row stored
 *	version 1   the query string for Pyroscope's /ingest, then one gzipped pprof profile
 */
#pragma once

#include "agent/metrics/metrics.h"
#include "common/log.h"
#include "store/folder.h"

struct spool;

struct spooled {
	uint64_t id; /* the wall time in its name */
	uint32_t profile_count;
	uint32_t failure_count;
	uint64_t due_time; /* before which it is not to be taken again */
	bool is_version_1; /* then `body` is the whole file */
	struct buffer body;
};

enum spool_queue {
	SPOOL_FRESH,   /* added since the last failure, and not yet tried */
	SPOOL_BACKLOG, /* all the others */
};

/*
 * Takes over what an earlier agent left. Files of another format take room, but are never handed
 * out. The pointers are borrowed.
 */
struct error *spool_create(const struct folder *parent, const char *format, uint64_t max_size,
			   struct metrics *metrics, const struct logger *logger,
			   struct spool **out);
void spool_destroy(struct spool *spool);
DEFINE_OWNED(spool)

/* What the disk will not take waits in memory, within a small limit. */
struct error *spool_add(struct spool *spool, uint32_t profile_count, const struct buffer *body);
/* When one can be taken, or UINT64_MAX if the queue is empty. */
uint64_t spool_due_time(struct spool *spool, enum spool_queue queue);
/* Moves all that is fresh to the backlog. */
void spool_postpone(struct spool *spool);

/*
 * Of those that are due and have failed least often, copies out the oldest, dropping any that are
 * damaged. False if there is none. It is safe from overflow until it is given back.
 */
bool spool_take(struct spool *spool, enum spool_queue queue, struct spooled *out);
/* Removes it if it has no profiles left. Otherwise it joins the backlog, as it now is. */
void spool_give_back(struct spool *spool, const struct spooled *item);

/* Copies out the first one after `id`, if that is of version 1. */
bool spool_peek_version_1(struct spool *spool, uint64_t id, struct spooled *out);
/* Stores the taken `item` in place of itself and of those after it up to `last_id`, if it can. */
bool spool_merge(struct spool *spool, const struct spooled *item, uint64_t last_id);

static inline void spooled_deinit(struct spooled *spooled)
{
	buffer_deinit(&spooled->body);
}
