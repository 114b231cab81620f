/* Helper threads. They take no signals, since those are for the thread that owns the session. */
#pragma once

#include <pthread.h>

/* Starts a thread with a small stack. `name` has at most 15 characters. 0, or an errno value. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
/* The same, for work that needs more than the usual 512 KiB of stack. */
int thread_start_with_stack(pthread_t *thread, const char *name, size_t stack_size,
			    void *(*run)(void *), void *argument);
