/*
 * Serves requests with known span ids, and prints each id with the CPU time that it took.
 *
 *	spans requests MS [LIBRARY [DELAY]]   in three threads and a fork, from the very start
 *	spans waits                           sleeps and allocates, in one span each
 *	spans many COUNT MICROSECONDS         each in a span of its own
 *	spans context                         prints its process context and a record
 *
 * With -DONLY_SERVER it is a library that sets the spans. With -DONLY_MAIN it needs one: linked, or
 * else loaded from LIBRARY, DELAY milliseconds before the first request.
 */
#include <dlfcn.h>
#include <endian.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef void work_function(long microseconds);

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
	work(microseconds);
	mixprof_span_end(&span);
}
#else
__attribute__((weak)) void serve(uint64_t id, work_function *work, long microseconds);
#endif

#ifndef ONLY_SERVER
static void (*server)(uint64_t id, work_function *work, long microseconds) = serve;
static long unit;

static int64_t cpu_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

__attribute__((noinline)) static void spin(long microseconds)
{
	for (int64_t end = cpu_time() + 1000 * microseconds; cpu_time() < end;) {
		for (volatile int i = 0; i < 2000; i++)
			continue;
	}
}

__attribute__((noinline)) static void between_requests(long microseconds)
{
	spin(microseconds);
	__asm__ volatile("");
}

static int64_t timed(uint64_t id, work_function *work, long microseconds)
{
	int64_t start = cpu_time();

	server(id, work, microseconds);
	return cpu_time() - start;
}

static void report(uint64_t id, int64_t nanoseconds)
{
	dprintf(STDOUT_FILENO, "%016" PRIx64 " %" PRId64 "\n", id, nanoseconds);
}

/* Changes spans far more often than a profiler could look. */
static void *alternate(void *first)
{
	int64_t times[2] = {};

	for (int turn = 0; turn < 20; turn++) {
		for (int i = 0; i < 2; i++)
			times[i] += timed((uintptr_t)first + i, spin, (1 + i) * unit / 20);
		between_requests(unit / 100);
	}
	for (int i = 0; i < 2; i++)
		report((uintptr_t)first + i, times[i]);
	return NULL;
}

static int64_t inner_time;

static void around_another(long microseconds)
{
	inner_time = timed(7, spin, microseconds);
	spin(microseconds);
}

static void *after_main(void *unused)
{
	report(9, timed(9, spin, unit));
	return unused;
}

static void requests(void)
{
	pthread_t thread;

	report(1, timed(1, spin, unit));
	pthread_create(&thread, NULL, alternate, (void *)2);
	alternate((void *)4);
	pthread_join(thread, NULL);

	int64_t both = timed(6, around_another, unit);

	report(6, both - inner_time);
	report(7, inner_time);
	if (fork() == 0) {
		report(8, timed(8, spin, unit));
		_exit(0);
	}
	wait(NULL);
	pthread_create(&thread, NULL, after_main, NULL);
	pthread_exit(NULL);
}

static void doze(long microseconds)
{
	usleep(microseconds);
}

__attribute__((noinline)) static void allocate(long count)
{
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

static void print_context(long unused)
{
	const uint8_t *const *record = dlsym(RTLD_DEFAULT, "otel_thread_ctx_v1");
	FILE *maps = fopen("/proc/self/maps", "r");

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
	if (strcmp(argv[1], "requests") == 0) {
		unit = 1000 * atol(argv[2]);
		if (argc > 3)
			server = dlsym(dlopen(argv[3], RTLD_LAZY), "serve");
		if (argc > 4)
			between_requests(1000 * atol(argv[4]));
		requests();
	} else if (strcmp(argv[1], "waits") == 0) {
		between_requests(100000);
		server(1, doze, 200000);
		server(2, allocate, 1000);
	} else if (strcmp(argv[1], "many") == 0) {
		for (long id = atol(argv[2]); id; id--)
			server(id, spin, atol(argv[3]));
	} else if (fork() == 0) {
		server(0x1234, print_context, 0);
	}
	wait(NULL);
	return 0;
}
#endif
