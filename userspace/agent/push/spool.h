/*
 * The profiles that wait to be pushed, oldest first, in files that outlive the agent. Each file
 * holds the request's query string, a newline and the body, and is named for the wall time at which
 * it came. When the spool is full, the oldest go. One thread may add while another takes.
 */
#pragma once

#include "agent/metrics/metrics.h"
#include "common/log.h"
#include "store/folder.h"

struct spool;

struct spooled {
	uint64_t id; /* the wall time in its name */
	struct buffer contents;
	const char *query; /* these point into `contents` */
	const uint8_t *body;
	size_t body_size;
};

/* Takes over what an earlier agent left. `metrics` and `logger` are borrowed. */
struct error *spool_create(const struct folder *parent, uint64_t max_size, struct metrics *metrics,
			   const struct logger *logger, struct spool **out);
void spool_destroy(struct spool *spool);
DEFINE_OWNED(spool)

/* What the disk will not take waits in memory, within a small limit. */
struct error *spool_add(struct spool *spool, const char *query, const struct buffer *body);
/* Copies out the oldest, dropping any that are damaged. False if there is none. */
bool spool_peek(struct spool *spool, struct spooled *out);
/* Does nothing if it has already been pushed out by newer ones. */
void spool_remove(struct spool *spool, uint64_t id);

static inline void spooled_deinit(struct spooled *spooled)
{
	buffer_deinit(&spooled->contents);
}
