#pragma once

#include <pthread.h>
#include <stdint.h>

/* Without a system call: the kernel's name for a thread's CPU clock holds its id. 0 if it ended. */
static inline uint32_t thread_id(pthread_t thread)
{
	clockid_t clock;

	return pthread_getcpuclockid(thread, &clock) == 0 ? ~(clock >> 3) : 0;
}
