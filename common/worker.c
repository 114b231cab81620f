#include "common/worker.h"

static void *run(void *argument)
{
	struct worker *worker = argument;

	LOCK(&worker->lock);
	while (!worker->is_stopping || worker->completed < worker->submitted) {
		size_t slot = worker->completed % worker->slot_count;
		struct error *error = worker->error;

		if (worker->completed == worker->submitted) {
			pthread_cond_wait(&worker->changed, &worker->lock);
			continue;
		}
		pthread_mutex_unlock(&worker->lock);
		error = error ?: worker->run(worker, slot);
		pthread_mutex_lock(&worker->lock);
		worker->error = error;
		worker->completed++;
		pthread_cond_broadcast(&worker->changed);
	}
	return NULL;
}

int worker_start(struct worker *worker, const char *name, size_t stack_size)
{
	assert(!worker->has_thread);
	pthread_mutex_init(&worker->lock, NULL);
	pthread_cond_init(&worker->changed, NULL);

	int code = thread_start_with_stack(&worker->thread, name, stack_size, run, worker);

	worker->has_thread = !code;
	return code;
}

void worker_deinit(struct worker *worker)
{
	if (!worker->has_thread)
		return;
	pthread_mutex_lock(&worker->lock);
	worker->is_stopping = true;
	pthread_cond_broadcast(&worker->changed);
	pthread_mutex_unlock(&worker->lock);
	pthread_join(worker->thread, NULL);
	error_destroy(worker->error);
}

size_t worker_await_slot(struct worker *worker)
{
	assert(worker->has_thread);
	LOCK(&worker->lock);
	while (worker->submitted - worker->completed == worker->slot_count)
		pthread_cond_wait(&worker->changed, &worker->lock);
	return worker->submitted % worker->slot_count;
}

void worker_submit(struct worker *worker)
{
	LOCK(&worker->lock);
	worker->submitted++;
	pthread_cond_broadcast(&worker->changed);
}

struct error *worker_check(struct worker *worker, bool waits)
{
	LOCK(&worker->lock);
	while (waits && worker->completed < worker->submitted)
		pthread_cond_wait(&worker->changed, &worker->lock);
	return worker->error ? error_create("%s", worker->error->message) : NULL;
}
