/*
 * The thread that empties the rings into a bounded queue of batches. It does nothing else, so it
 * never waits on a file or a parse. As the queue fills it shortens stack copies, then drops
 * samples, and last side-band records. All functions are for the one consuming thread.
 */
#pragma once

#include "sampler/rings/batch.h"

struct drain;

struct drain_options {
	size_t queue_limit;
	/* Passes come at the short interval while there are urgent records, else at the long. */
	int short_interval_ms;
	int long_interval_ms;
	uint32_t stack_size; /* as in batch_limits */
	uint32_t stack_trailer;
	/* Called on the drain's thread when the longest copy that it wants changes. May be NULL. */
	void (*limit_copies)(void *context, uint32_t limit);
	void *context;
};

struct error *drain_create(const struct drain_options *options, struct drain **out);
void drain_destroy(struct drain *drain);
DEFINE_OWNED(drain)

/* The ring is borrowed until it is removed, which empties it once more. */
struct error *drain_add_ring(struct drain *drain, struct ring *ring);
void drain_remove_ring(struct drain *drain, struct ring *ring);

/* Readable when batches are waiting. */
int drain_fd(const struct drain *drain);
/* From the next pass until then, makes one at least every 20 ms. */
void drain_hurry(struct drain *drain, uint64_t until);
/* Makes a pass now. */
void drain_flush(struct drain *drain);
/* The waiting batches, oldest first. They count against the queue until they are given back. */
struct batch *drain_take(struct drain *drain);
void drain_give_back(struct drain *drain, struct batch *batch);
size_t drain_queued_bytes(const struct drain *drain);
