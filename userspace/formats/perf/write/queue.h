/*
 * The thread that compresses and writes a recording, and the bounded queue that feeds it. One other
 * thread calls all of these. It waits only when the disk is WRITE_QUEUE_LENGTH batches behind.
 */
#pragma once

#include <pthread.h>

#include "formats/perf/cache/catalog.h"
#include "formats/perf/write/output.h"

#define WRITE_QUEUE_LENGTH 4

/* What one commit writes, in this order. */
struct write_batch {
	cache_update_vector cache_updates;
	bool has_late_names;
	struct record_buffer definitions;
	struct record_buffer records;
	bool ends_round;
	const struct buffer *build_ids; /* borrowed, for the last batch; otherwise NULL */
	uint64_t samples;
};

/* Zero it, then set the first two fields. From the start on, they are the thread's. */
struct write_queue {
	struct perf_output output;
	struct build_id_cache cache;

	_Atomic uint64_t bytes_written;
	_Atomic uint64_t samples_written;
	struct error *_Atomic cache_error; /* the first, for the caller to take */
	bool has_cache_failed;

	pthread_t thread;
	bool has_thread;
	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t changed;
	struct write_batch batches[WRITE_QUEUE_LENGTH]; /* a ring, whose buffers are reused */
	uint64_t submitted;
	uint64_t completed;
	struct error *error;
	bool is_stopping;
};

/* Writes the file's header, and starts the thread. */
struct error *write_queue_start(struct write_queue *queue, const struct stream_info *info);
/* Writes what was submitted first. */
void write_queue_deinit(struct write_queue *queue);

/* Exchanges `*batch` for an empty one. Once a write has failed, later batches are dropped. */
void write_queue_submit(struct write_queue *queue, struct write_batch *batch);
/* Gives the error of a write that has failed. With `waits`, all batches are finished first. */
struct error *write_queue_check(struct write_queue *queue, bool waits);
