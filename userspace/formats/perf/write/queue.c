#include "formats/perf/write/queue.h"

static void update_cache(struct write_queue *queue, struct cache_update *update)
{
	bool is_stored;
	OWNED(error)
	error = catalog_store(&queue->cache, &update->module, &update->symbols, &is_stored);

	if (error && !queue->has_cache_failed) {
		queue->has_cache_failed = true;
		queue->cache_error = take(error);
	}
}

/* The cache comes first, since perf may be reading the other end of a pipe. */
static struct error *write_batch(struct worker *worker, size_t slot)
{
	struct write_queue *queue = container_of(worker, struct write_queue, worker);
	struct write_batch *batch = &queue->batches[slot];
	struct perf_output *output = &queue->output;

	vector_for_each(update, &batch->cache_updates)
		update_cache(queue, update);
	if (batch->has_late_names)
		TRY(perf_output_flag_late_names(output));
	TRY(perf_output_stage(output, &batch->definitions));
	TRY(perf_output_stage(output, &batch->records));
	if (batch->ends_round)
		perf_output_end_round(output);
	TRY(perf_output_commit(output, batch->build_ids));
	queue->bytes_written = output->size;
	queue->samples_written += batch->samples;
	return NULL;
}

struct error *write_queue_start(struct write_queue *queue, const struct stream_info *info)
{
	TRY(perf_output_begin(&queue->output, info));
	queue->bytes_written = queue->output.size;
	queue->cache.arch = info->arch;
	queue->worker = (struct worker){ write_batch, WRITE_QUEUE_LENGTH };

	int code = worker_start(&queue->worker, "mixprof-write", THREAD_STACK_SIZE);

	return code ? error_from_errno(code, "cannot start a thread to write %s",
				       queue->output.path)
		    : NULL;
}

void write_batch_deinit(struct write_batch *batch)
{
	cache_updates_deinit(&batch->cache_updates);
	buffer_deinit(&batch->definitions.bytes);
	buffer_deinit(&batch->records.bytes);
}

void write_queue_deinit(struct write_queue *queue)
{
	worker_deinit(&queue->worker);
	for (size_t i = 0; i < WRITE_QUEUE_LENGTH; i++)
		write_batch_deinit(&queue->batches[i]);
	perf_output_deinit(&queue->output);
	error_destroy(queue->cache_error);
}

void write_queue_submit(struct write_queue *queue, struct write_batch *batch)
{
	struct write_batch *slot = &queue->batches[worker_await_slot(&queue->worker)];
	struct write_batch used = *slot;

	*slot = *batch;
	worker_submit(&queue->worker);
	cache_updates_deinit(&used.cache_updates);
	record_buffer_clear(&used.definitions);
	record_buffer_clear(&used.records);
	*batch = (struct write_batch){ .definitions = used.definitions, .records = used.records };
}
