/*
 * Sends a batch to Pyroscope's push API, or to /ingest where that is missing.
 *
 * The server reports one error for a whole request. Some versions have then stored none of its
 * series, and others all the rest. So a request that one series has spoiled is sent again in parts,
 * and that series goes alone from then on, to make such repeats rare.
 */
#pragma once

#include "agent/push/destination.h"
#include "common/hash_map.h"

/* A zeroed struct is ready. */
struct sender {
	struct hash_map suspects;    /* by their encoded labels */
	uint64_t ingest_until;       /* when to try the push API again; 0 while it is in use */
	size_t burst_limit;          /* on a request's size, since a rate limit was met; or 0 */
	bool has_met_internal_error; /* since an item last went through whole */
};

void sender_deinit(struct sender *sender);
/* As `struct destination` describes send(). */
struct error *sender_send(struct sender *sender, const struct push_context *context,
			  struct courier *courier, struct spooled *item);
