/*
 * Calls whose counts are known.
 *
 * - write: 7,500 writes of 3 bytes from three_parts(), and 2,500 of 1 byte from one_part().
 * - threads: 8 threads call probed(N) 5,000 times each, from a caller of their own, and spin.
 * - watch: 3,000 stores to `watched` in three_stores(), and 1,000 in one_store().
 * - mark: 1,000 times the marker shop:order, with -5, "i" and a value in memory.
 * - orphan: the first thread exits, and a second later another runs one_part().
 * - deep COUNT: that many getppid() calls under 32 frames. Prints the nanoseconds for each.
 */
#define _SDT_HAS_SEMAPHORES 1 /* NOLINT(bugprone-reserved-identifier) */

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sdt.h>
#include <time.h>
#include <unistd.h>

#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif
#define NO_TAIL_CALL() __asm__ volatile("")
#define THREADS 8

volatile long watched = 1;
__attribute__((section(".probes"))) volatile unsigned short shop_order_semaphore;

FRAME static void three_parts(int fd)
{
	for (int i = 0; i < 7500 && write(fd, "abc", 3) == 3; i++)
		continue;
}

FRAME static void one_part(int fd)
{
	for (int i = 0; i < 2500 && write(fd, "a", 1) == 1; i++)
		continue;
}

FRAME static void probed(long number)
{
	for (volatile long i = number; i < 2000; i++)
		continue;
}

#define CALLER(number)                                                                             \
	FRAME static void *caller_##number(void *unused)                                           \
	{                                                                                          \
		for (int i = 0; i < 5000; i++)                                                     \
			probed(number);                                                            \
		return unused;                                                                     \
	}
CALLER(0)
CALLER(1)
CALLER(2)
CALLER(3)
CALLER(4)
CALLER(5)
CALLER(6)
CALLER(7)

static void *write_later(void *unused)
{
	sleep(1);
	one_part(open("/dev/null", O_WRONLY));
	return unused;
}

static void run_threads(void)
{
	void *(*callers[THREADS])(void *) = { caller_0, caller_1, caller_2, caller_3,
					      caller_4, caller_5, caller_6, caller_7 };
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, callers[i], NULL);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

FRAME static void three_stores(void)
{
	for (int i = 0; i < 3000; i++)
		watched = i;
}

FRAME static void one_store(void)
{
	for (int i = 0; i < 1000; i++)
		watched = -i;
}

FRAME static void mark(const short *values)
{
	for (long i = 0; i < 1000 && shop_order_semaphore; i++)
		STAP_PROBE3(shop, order, -5, i % 2, values[1]); /* NOLINT */
}

FRAME static void descend(int depth, long count)
{
	if (depth)
		descend(depth - 1, count);
	for (long i = 0; !depth && i < count; i++)
		getppid();
	NO_TAIL_CALL();
}

static void time_calls(long count)
{
	struct timespec start;
	struct timespec end;

	clock_gettime(CLOCK_MONOTONIC, &start);
	descend(25, count);
	clock_gettime(CLOCK_MONOTONIC, &end);
	printf("%ld\n",
	       ((end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec) / count);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	if (strcmp(mode, "write") == 0) {
		int fd = dup2(open("/dev/null", O_WRONLY), 207);

		three_parts(fd);
		one_part(dup2(fd, 208));
	} else if (strcmp(mode, "threads") == 0) {
		run_threads();
	} else if (strcmp(mode, "watch") == 0) {
		three_stores();
		one_store();
	} else if (strcmp(mode, "mark") == 0) {
		mark((short[]){ 1, (short)-argc });
	} else if (strcmp(mode, "orphan") == 0) {
		pthread_create(&(pthread_t){ 0 }, NULL, write_later, NULL);
		pthread_exit(NULL);
	} else if (argc > 2) {
		time_calls(strtol(argv[2], NULL, 10));
	}
	NO_TAIL_CALL();
	return 0;
}
