/*
 * The part of each entry that was sampled during its process's GC pauses. Stripped builds of .NET
 * and Mono have no names by which to tell their collectors. A zeroed struct is empty.
 */
#pragma once

#include "common/hash_map.h"
#include "profile/build/timeline.h"
#include "stream/event.h"

/* A pause is announced after its end, and finds only this many of the samples before that. */
#define MAX_RECENT_SAMPLES 65536

struct recent_sample {
	uint64_t time;
	uint64_t latest_time; /* of it and those before it, as shards are not in step */
	int pid;
	uint32_t entry;
	struct amount amount;
};

struct paused_samples {
	VECTOR(struct recent_sample) recent; /* a ring */
	size_t added;
	uint64_t latest_time;
	uint64_t disorder;             /* the most by which a sample has been behind that */
	VECTOR(struct amount) amounts; /* by entry, as far as any has one */
	struct hash_map sessions;      /* the pids whose runtimes mixprof listened to */
	struct hash_map stripped;      /* those of samples with SAMPLE_MAY_HIDE_GC */
};

void paused_samples_deinit(struct paused_samples *paused);
struct error *paused_samples_add(struct paused_samples *paused, const struct event *event,
				 uint32_t entry, struct amount amount);
/* Takes every runtime event, whatever the filter makes of it. */
struct error *paused_samples_note(struct paused_samples *paused, const struct event *event);
/* Another stream has another clock. */
void paused_samples_next_stream(struct paused_samples *paused);

static inline struct amount paused_samples_of(const struct paused_samples *paused, size_t entry)
{
	return entry < paused->amounts.count ? paused->amounts.items[entry] : (struct amount){};
}

static inline bool paused_samples_has_session(const struct paused_samples *paused, int pid)
{
	return hash_map_find(&paused->sessions, pid);
}

static inline bool paused_samples_is_stripped(const struct paused_samples *paused, int pid)
{
	return hash_map_find(&paused->stripped, pid);
}
