/* The agent's counters and gauges. Any thread may change or read them. */
#pragma once

#include <stdatomic.h>

#include "common/buffer.h"
#include "stream/event.h"

enum metric {
	METRIC_TAKEN,
	METRIC_WRITTEN,
	METRIC_LOST_IN_RING,
	METRIC_LOST_IN_QUEUE,
	METRIC_LOST_UNWRITTEN,
	METRIC_LEFT_OUT,
	METRIC_TRUNCATED,
	METRIC_UNNAMED,
	METRIC_CACHE_HITS,
	METRIC_CACHE_MISSES,
	METRIC_LOST_SIDE_BAND,
	METRIC_LOST_RUNTIME,
	METRIC_QUEUE_BYTES,
	METRIC_STREAM_LAG,
	METRIC_FILES_STARTED,
	METRIC_FILES_DELETED,
	METRIC_WRITE_FAILURES,
	METRIC_FOLDER_BYTES,
	METRIC_PUSHES_ACCEPTED,
	METRIC_PUSHES_REFUSED,
	METRIC_PUSHES_DROPPED,
	METRIC_PUSH_RETRIES,
	METRIC_PUSH_CAPPED_SERIES,
	METRIC_PUSH_CAPPED_VALUES,
	METRIC_PUSH_CAPPED_SIZE,
	METRIC_SPOOL_BYTES,
	METRIC_SPOOL_PROFILES,
	METRIC_RELOADS_ACCEPTED,
	METRIC_RELOADS_REFUSED,
	METRIC_RATE_DIVISOR,
	METRIC_EVICTIONS,
	METRIC_JIT_BYTES,
	METRIC_MEMORY_LIMIT,
	METRIC_BPF_BYTES,
	METRIC_RESIDENT_BYTES,
	METRIC_CPU_TIME,
	METRIC_DESCRIPTORS,
	METRIC_START_TIME,
	METRIC_COUNT,
};

/* A zeroed struct has counted nothing. */
struct metrics {
	_Atomic uint64_t values[METRIC_COUNT];
};

static inline void metrics_add(struct metrics *metrics, enum metric metric, uint64_t amount)
{
	atomic_fetch_add_explicit(&metrics->values[metric], amount, memory_order_relaxed);
}

static inline void metrics_set(struct metrics *metrics, enum metric metric, uint64_t value)
{
	atomic_store_explicit(&metrics->values[metric], value, memory_order_relaxed);
}

/* Counts an event from after the namer. */
void metrics_count(struct metrics *metrics, const struct event *event);
/* Appends them all in Prometheus's text format, with the process's own use as it is now. */
void metrics_print(struct metrics *metrics, struct buffer *out);
