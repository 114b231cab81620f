#include "common/thread.h"

#include <signal.h>

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
	return thread_start_with_stack(thread, name, THREAD_STACK_SIZE, run, argument);
}

int thread_start_with_stack(pthread_t *thread, const char *name, size_t stack_size,
			    void *(*run)(void *), void *argument)
{
	pthread_attr_t attributes;
	sigset_t all;
	sigset_t previous;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, stack_size);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	int code = pthread_create(thread, &attributes, run, argument);

	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	pthread_attr_destroy(&attributes);
	if (code == 0)
		pthread_setname_np(*thread, name);
	return code;
}
