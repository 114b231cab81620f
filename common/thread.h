/* Helper threads. They take no signals, since those are for the thread that owns the session. */
#pragma once

#include <pthread.h>

#include "common/cleanup.h"

#define THREAD_STACK_SIZE (512 << 10)

static inline void unlock_pointer(pthread_mutex_t **mutex)
{
	pthread_mutex_unlock(*mutex);
}

/* Holds the mutex to the end of the scope. */
#define LOCK(mutex)                                                                                \
	CLEANUP(unlock_pointer) pthread_mutex_t *locked_ = (pthread_mutex_lock(mutex), (mutex))

/* Starts a thread with a small stack. `name` has at most 15 characters. 0, or an errno value. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
/* The same, for work that needs more than THREAD_STACK_SIZE. */
int thread_start_with_stack(pthread_t *thread, const char *name, size_t stack_size,
			    void *(*run)(void *), void *argument);
