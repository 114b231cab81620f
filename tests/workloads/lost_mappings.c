/*
 * lost_mappings FIRST SECOND LINGER: stops its parent, the recorder, and overflows the ring of
 * mapping records. Then it replaces one build of versioned.c with another, at the same address.
 * Which one is due shows in the name of its caller. With LINGER it runs on after the recorder does.
 */
#include <dlfcn.h>
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#define SPIN(function, milliseconds)                                                               \
	for (clock_t end = clock() + (milliseconds)*1000L; clock() < end;)                         \
	(function)(1000000)

typedef void work(long rounds);

FRAME static void call_first(work *function, int milliseconds)
{
	SPIN(function, milliseconds);
}

FRAME static void call_second(work *function, int milliseconds)
{
	SPIN(function, milliseconds);
}

int main(int count, char **words)
{
	void *library = count == 4 ? dlopen(words[1], RTLD_NOW) : NULL;
	work *first = library ? (work *)dlsym(library, "first_exported") : NULL;
	cpu_set_t cpus = {};

	if (!first)
		errx(1, "cannot load the first library");
	/* Each CPU has a ring of its own. */
	CPU_SET(sched_getcpu(), &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
	call_first(first, 300);
	kill(getppid(), SIGSTOP);
	call_first(first, 50);
	for (int i = 0; i < 30000; i++)
		munmap(mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
	call_first(first, 50);
	dlclose(library);
	work *second = (work *)dlsym(dlopen(words[2], RTLD_NOW), "second_exported");

	call_second(second, 300);
	kill(getppid(), SIGCONT);
	call_second(second, atoi(words[3]));
	return (long)first / 4096 != (long)second / 4096;
}
