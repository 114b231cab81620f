/*
 * Serves requests with known span ids, and prints each piece of work as spans.py reads it.
 *
 *	spans requests MS [LIBRARY [pause]]   in three threads and a fork, from the very start
 *	spans waits                           sleeps and allocates, in one span each
 *	spans many COUNT MICROSECONDS         each in a span of its own
 *	spans exec COMMAND...                 has a span, and then becomes another program
 *	spans context                         prints its process context and a record
 *
 * With -DONLY_SERVER it is a library that sets the spans. With -DONLY_MAIN it needs one: linked, or
 * else loaded from LIBRARY. It waits for a byte of input after the first request, and with `pause`
 * also before it.
 */
#include <dlfcn.h>
#include <endian.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef void work_function(uint64_t id, long microseconds);

#ifndef ONLY_MAIN
#include "userspace/include/mixprof_span.h"

static const char *const keys[] = { "method", "route", NULL };

__attribute__((constructor)) static void publish(void)
{
	if (mixprof_span_init(keys) != 0 || mixprof_span_init(keys) != EEXIST)
		abort();
}

void serve(uint64_t id, work_function *work, long microseconds)
{
	uint64_t ids[] = { htobe64(0xabcdef), htobe64(id) };
	struct mixprof_span span;
	char route[300];

	mixprof_span_begin(&span, (uint8_t *)ids, (uint8_t *)&ids[1], 1);
	mixprof_span_set(&span, 1, "replaced");
	mixprof_span_set(&span, 0, "GET");
	snprintf(route, sizeof(route), "/%" PRIu64, id % 16);
	mixprof_span_set(&span, 1, route);
	snprintf(route, sizeof(route), "%256s", "");
	if (mixprof_span_set(&span, 1, route) != E2BIG)
		abort();
	work(id, microseconds);
	mixprof_span_end(&span);
}
#else
__attribute__((weak)) void serve(uint64_t id, work_function *work, long microseconds);
#endif

#ifndef ONLY_SERVER
static void (*server)(uint64_t id, work_function *work, long microseconds) = serve;
static long unit;

static int64_t now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void spin(uint64_t id, long microseconds)
{
	int64_t end = now(CLOCK_THREAD_CPUTIME_ID) + 1000 * microseconds;

	(void)id;
	while (now(CLOCK_THREAD_CPUTIME_ID) < end) {
		for (volatile int i = 0; i < 2000; i++)
			continue;
	}
}

static void timed(uint64_t id, long microseconds)
{
	int64_t start = now(CLOCK_MONOTONIC);
	int64_t cpu_start = now(CLOCK_THREAD_CPUTIME_ID);

	spin(id, microseconds);
	dprintf(STDOUT_FILENO, "%" PRIu64 " %d %" PRId64 " %" PRId64 " %" PRId64 "\n", id, gettid(),
		start, now(CLOCK_MONOTONIC), now(CLOCK_THREAD_CPUTIME_ID) - cpu_start);
}

/* Changes spans far more often than a profiler could look. */
static void *alternate(void *first)
{
	for (int turn = 0; turn < 20; turn++) {
		for (int i = 0; i < 2; i++)
			server((uintptr_t)first + i, timed, (1 + i) * unit / 20);
		timed(0, unit / 100);
	}
	return NULL;
}

static void around_another(uint64_t id, long microseconds)
{
	server(id + 1, timed, microseconds);
	timed(id, microseconds);
}

static void *after_main(void *unused)
{
	server(9, timed, unit);
	return unused;
}

static void requests(void)
{
	pthread_t thread;

	server(1, timed, unit);
	/* A test may have stopped the recorder. */
	kill(getppid(), SIGCONT);
	getchar();
	pthread_create(&thread, NULL, alternate, (void *)2);
	alternate((void *)4);
	pthread_join(thread, NULL);
	server(6, around_another, unit);
	if (fork() == 0) {
		server(8, timed, unit);
		_exit(0);
	}
	wait(NULL);
	pthread_create(&thread, NULL, after_main, NULL);
	pthread_exit(NULL);
}

static void doze(uint64_t id, long microseconds)
{
	(void)id;
	usleep(microseconds);
}

static void allocate(uint64_t id, long count)
{
	(void)id;
	while (count--) {
		void *volatile block = malloc(1 << 16);

		free(block);
	}
}

static void print_bytes(const void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		printf("%02x", ((const uint8_t *)bytes)[i]);
	printf("\n");
}

static void print_context(uint64_t id, long unused)
{
	const uint8_t *const *record = dlsym(RTLD_DEFAULT, "otel_thread_ctx_v1");
	FILE *maps = fopen("/proc/self/maps", "r");

	(void)id;
	for (char line[512]; fgets(line, sizeof(line), maps);) {
		const uint64_t *header = (void *)strtoul(line, NULL, 16);

		if (!strstr(line, "OTEL_CTX"))
			continue;
		print_bytes(header, 32);
		print_bytes((void *)header[3], header[1] >> 32);
	}
	print_bytes(*record, 28 + (*record)[26] + unused);
}

int main(int argc, char **argv)
{
	/* So that the next program gets the rest of the input. */
	setbuf(stdin, NULL);
	if (strcmp(argv[1], "requests") == 0) {
		unit = 1000 * atol(argv[2]);
		if (argc > 3)
			server = dlsym(dlopen(argv[3], RTLD_LAZY), "serve");
		if (argc > 4)
			getchar();
		requests();
	} else if (strcmp(argv[1], "waits") == 0) {
		getchar();
		server(1, doze, 200000);
		server(2, allocate, 1000);
		getchar();
	} else if (strcmp(argv[1], "many") == 0) {
		for (long id = atol(argv[2]); id; id--)
			server(id, spin, atol(argv[3]));
	} else if (strcmp(argv[1], "exec") == 0) {
		server(15, spin, 10000);
		getchar();
		execv(argv[2], argv + 2);
	} else if (fork() == 0) {
		server(0x1234, print_context, 0);
	}
	wait(NULL);
	return 0;
}
#endif
