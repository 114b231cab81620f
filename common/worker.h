/*
 * A thread that does jobs in order, and the bounded ring of slots that feeds it. The owner embeds
 * the struct, keeps an array of the slots' contents, and calls all of these from one other thread.
 */
#pragma once

#include "common/error.h"
#include "common/thread.h"

/* Zero it, then set the first two fields. */
struct worker {
	/* Once this has failed, later jobs are dropped. */
	struct error *(*run)(struct worker *worker, size_t slot);
	size_t slot_count;

	pthread_t thread;
	bool has_thread;
	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t changed;
	uint64_t submitted;
	uint64_t completed;
	struct error *error;
	bool is_stopping;
};

/* As thread_start_with_stack(). */
int worker_start(struct worker *worker, const char *name, size_t stack_size);
/* Does what was submitted first. */
void worker_deinit(struct worker *worker);

/* The slot to fill next. It waits while all are taken. */
size_t worker_await_slot(struct worker *worker);
/* Hands that slot to the thread. */
void worker_submit(struct worker *worker);
/* Gives the error of a job that has failed. With `waits`, all jobs are finished first. */
struct error *worker_check(struct worker *worker, bool waits);
