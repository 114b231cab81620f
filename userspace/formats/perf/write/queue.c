#include "formats/perf/write/queue.h"

#include "common/thread.h"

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
static struct error *write_batch(struct write_queue *queue, struct write_batch *batch)
{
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

static void clear_batch(struct write_batch *batch)
{
	cache_updates_deinit(&batch->cache_updates);
	record_buffer_clear(&batch->definitions);
	record_buffer_clear(&batch->records);
	*batch = (struct write_batch){ .definitions = batch->definitions,
				       .records = batch->records };
}

static void *run(void *argument)
{
	struct write_queue *queue = argument;

	pthread_mutex_lock(&queue->lock);
	while (!queue->is_stopping || queue->completed < queue->submitted) {
		struct write_batch *batch = &queue->batches[queue->completed % WRITE_QUEUE_LENGTH];
		struct error *error = queue->error;

		if (queue->completed == queue->submitted) {
			pthread_cond_wait(&queue->changed, &queue->lock);
			continue;
		}
		pthread_mutex_unlock(&queue->lock);
		error = error ?: write_batch(queue, batch);
		clear_batch(batch);
		pthread_mutex_lock(&queue->lock);
		queue->error = error;
		queue->completed++;
		pthread_cond_broadcast(&queue->changed);
	}
	pthread_mutex_unlock(&queue->lock);
	return NULL;
}

struct error *write_queue_start(struct write_queue *queue, const struct stream_info *info)
{
	assert(!queue->has_thread);
	TRY(perf_output_begin(&queue->output, info));
	queue->bytes_written = queue->output.size;
	queue->cache.arch = info->arch;
	pthread_mutex_init(&queue->lock, NULL);
	pthread_cond_init(&queue->changed, NULL);

	int code = thread_start(&queue->thread, "mixprof-write", run, queue);

	queue->has_thread = !code;
	return code ? error_from_errno(code, "cannot start a thread to write %s",
				       queue->output.path)
		    : NULL;
}

void write_queue_deinit(struct write_queue *queue)
{
	if (queue->has_thread) {
		pthread_mutex_lock(&queue->lock);
		queue->is_stopping = true;
		pthread_cond_broadcast(&queue->changed);
		pthread_mutex_unlock(&queue->lock);
		pthread_join(queue->thread, NULL);
	}
	for (size_t i = 0; i < WRITE_QUEUE_LENGTH; i++) {
		buffer_deinit(&queue->batches[i].definitions.bytes);
		buffer_deinit(&queue->batches[i].records.bytes);
	}
	perf_output_deinit(&queue->output);
	error_destroy(queue->error);
	error_destroy(queue->cache_error);
}

void write_queue_submit(struct write_queue *queue, struct write_batch *batch)
{
	assert(queue->has_thread);
	pthread_mutex_lock(&queue->lock);
	while (queue->submitted - queue->completed == WRITE_QUEUE_LENGTH)
		pthread_cond_wait(&queue->changed, &queue->lock);

	struct write_batch *slot = &queue->batches[queue->submitted++ % WRITE_QUEUE_LENGTH];
	struct write_batch empty = *slot;

	*slot = *batch;
	*batch = empty;
	pthread_cond_broadcast(&queue->changed);
	pthread_mutex_unlock(&queue->lock);
}

struct error *write_queue_check(struct write_queue *queue, bool waits)
{
	pthread_mutex_lock(&queue->lock);
	while (waits && queue->completed < queue->submitted)
		pthread_cond_wait(&queue->changed, &queue->lock);

	const struct error *failure = queue->error;

	pthread_mutex_unlock(&queue->lock);
	return failure ? error_create("%s", failure->message) : NULL;
}
