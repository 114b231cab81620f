/*
 * Finds the sampled allocations that were never freed. It takes two passes over the same streams:
 * the first only watches, and the second passes on those allocations and no other sample.
 */
#pragma once

#include "common/hash_map.h"
#include "stream/sink.h"

#define AGE_LABEL "age"

/* Zero it. */
struct live_allocations {
	struct sink sink;
	const struct stream_info *info;
	struct hash_map times;      /* by pid and address */
	struct hash_map exit_times; /* by pid */
	uint64_t end_time;
	uint64_t unfollowed_count; /* of the samples for which no free can come */
	bool has_allocations;
	struct buffer labels;
};

void live_allocations_deinit(struct live_allocations *live);
/* The sink of the first pass. */
struct sink *live_allocations_watch(struct live_allocations *live);
/* The stage of the second, which labels each sample with its age at the end. */
struct error *live_allocations_choose(struct live_allocations *live, struct sink *next,
				      struct sink **out);
