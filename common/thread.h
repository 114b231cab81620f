/* Helper threads. They take no signals, since those are for the thread that owns the session. */
#pragma once

#include <pthread.h>

/* Starts a thread with a small stack. `name` has at most 15 characters. 0, or an errno value. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);
