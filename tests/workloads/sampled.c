/* Work of known amounts, for testing what gets sampled and how it is weighed. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, noclone))
/* Keeps the call before it from becoming a jump. */
#define KEEP_FRAME() __asm__ volatile("")
#define PAGES 4096

static double seconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline __attribute__((always_inline)) void count_to(int limit)
{
	for (int i = 0; i < limit; i++)
		__asm__ volatile("");
}

FRAME static void burn(double duration)
{
	for (double end = seconds(CLOCK_THREAD_CPUTIME_ID) + duration;
	     seconds(CLOCK_THREAD_CPUTIME_ID) < end;)
		count_to(100000);
}

static void print_cpu_time(int who)
{
	struct rusage usage;

	getrusage(who, &usage);
	printf("%f\n", (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
			       (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6);
}

FRAME static void *other_thread(void *duration)
{
	pthread_setname_np(pthread_self(), "other");
	burn(*(double *)duration);
	return NULL;
}

static void burn_in_two_threads(double duration)
{
	pthread_t thread;

	pthread_create(&thread, NULL, other_thread, &duration);
	burn(duration);
	pthread_join(thread, NULL);
}

static void spawn(const char *program, int count)
{
	for (int i = 0; i < count; i++) {
		if (fork() == 0) {
			execl(program, program, "burn", "0.0006", NULL);
			_exit(1);
		}
		wait(NULL);
	}
	printf("children ");
	print_cpu_time(RUSAGE_CHILDREN);
}

static inline __attribute__((always_inline)) void fault(int work_per_page)
{
	size_t page_size = getpagesize();
	char *memory =
		mmap(NULL, PAGES * page_size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise(memory, PAGES * page_size, MADV_NOHUGEPAGE);
	for (size_t page = 0; page < PAGES; page++) {
		((volatile char *)memory)[page * page_size] = 1;
		count_to(work_per_page);
	}
	munmap(memory, PAGES * page_size);
}

FRAME static void fault_quickly(void)
{
	fault(0);
}

FRAME static void fault_slowly(void)
{
	fault(15000);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

FRAME static void take_a_nap(void)
{
	usleep(300000);
	KEEP_FRAME();
}

FRAME static void wait_for_lock(void)
{
	pthread_mutex_lock(&lock);
	KEEP_FRAME();
}

/* Prints how long each wait really took, which on a busy machine is longer than planned. */
FRAME static void *waiter(void *unused)
{
	double start = seconds(CLOCK_MONOTONIC);

	take_a_nap();
	double middle = seconds(CLOCK_MONOTONIC);

	wait_for_lock();
	printf("%f %f\n", middle - start, seconds(CLOCK_MONOTONIC) - middle);
	return unused;
}

static void block(void)
{
	pthread_t thread;

	pthread_mutex_lock(&lock);
	pthread_create(&thread, NULL, waiter, NULL);
	usleep(500000);
	pthread_mutex_unlock(&lock);
	pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	double amount = argc > 2 ? strtod(argv[2], NULL) : 0;

	if (strcmp(mode, "burn") == 0) {
		burn(amount);
	} else if (strcmp(mode, "timed") == 0) {
		puts("started");
		fflush(stdout);
		burn(amount);
		print_cpu_time(RUSAGE_SELF);
	} else if (strcmp(mode, "threads") == 0) {
		burn_in_two_threads(amount);
	} else if (strcmp(mode, "spawn") == 0) {
		spawn(argv[0], (int)amount);
		print_cpu_time(RUSAGE_SELF);
	} else if (strcmp(mode, "fault") == 0) {
		for (int round = 0; round < (int)amount; round++) {
			fault_quickly();
			fault_slowly();
		}
	} else if (strcmp(mode, "block") == 0) {
		block();
	} else {
		return 2;
	}
	return 0;
}
