/*
 * The thread that compresses and writes a recording, and the bounded queue that feeds it. One other
 * thread calls all of these. It waits only when the disk is WRITE_QUEUE_LENGTH batches behind.
 */
#pragma once

#include "common/worker.h"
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

void write_batch_deinit(struct write_batch *batch);

/* Zero it, then set the first two fields. From the start on, they are the thread's. */
struct write_queue {
	struct perf_output output;
	struct build_id_cache cache;

	_Atomic uint64_t bytes_written;
	_Atomic uint64_t samples_written;
	struct error *_Atomic cache_error; /* the first, for the caller to take */
	bool has_cache_failed;

	struct worker worker;
	struct write_batch batches[WRITE_QUEUE_LENGTH]; /* their buffers are reused */
};

/* Writes the file's header, and starts the thread. */
struct error *write_queue_start(struct write_queue *queue, const struct stream_info *info);
/* Writes what was submitted first. */
void write_queue_deinit(struct write_queue *queue);

/* Exchanges `*batch` for an empty one. worker_check() tells of a write that has failed. */
void write_queue_submit(struct write_queue *queue, struct write_batch *batch);
