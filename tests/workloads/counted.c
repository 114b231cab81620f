/*
 * Work whose counts are known.
 *
 * - split ROUNDS COUNT: each round, three_parts() runs 3 * COUNT instructions and one_part() COUNT.
 * - spin SECONDS: split until it has used that much CPU time.
 * - faults PAGES: faults in three_parts_of_faults() and one_part_of_faults(); prints its total.
 * - misses STEPS: chase() misses the cache at every step, and one_part() never.
 * - tick: interrupts CPU 0 every 50 microseconds until it is killed.
 */
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifdef __clang__
#define FRAME static __attribute__((noinline))
#else
#define FRAME static __attribute__((noipa))
#endif
#define NO_TAIL_CALL() __asm__ volatile("")

static long rounds = 1;
static long count = 200000;

static inline __attribute__((always_inline)) void execute(long instructions)
{
	long turns = instructions / 2;

#ifdef __aarch64__
	__asm__ volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(turns) : : "cc");
#else
	__asm__ volatile(".p2align 4; 1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
#endif
}

FRAME void three_parts(void)
{
	execute(3 * count);
}

FRAME void one_part(void)
{
	execute(count);
}

FRAME void split(void)
{
	for (long i = 0; i < rounds; i++) {
		three_parts();
		one_part();
	}
	NO_TAIL_CALL();
}

static char *allocate(size_t size)
{
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);

	if (memory == MAP_FAILED)
		abort();
	madvise(memory, size, MADV_NOHUGEPAGE);
	return memory;
}

static inline __attribute__((always_inline)) void touch(long pages)
{
	long page_size = getpagesize();
	volatile char *memory = allocate(pages * page_size);

	for (long i = 0; i < pages; i++)
		memory[i * page_size] = 1;
	munmap((void *)memory, pages * page_size);
}

FRAME void three_parts_of_faults(void)
{
	touch(3000);
	NO_TAIL_CALL();
}

FRAME void one_part_of_faults(void)
{
	touch(1000);
	NO_TAIL_CALL();
}

FRAME void faults(long pages)
{
	struct rusage usage;

	for (; pages > 0; pages -= 4000) {
		three_parts_of_faults();
		one_part_of_faults();
	}
	getrusage(RUSAGE_SELF, &usage);
	printf("%ld\n", usage.ru_minflt + usage.ru_majflt);
}

#define LINES (1L << 23) /* 512 MiB, more than any cache */

/* Each address depends on the last load, and follows no pattern that a prefetcher knows. */
FRAME void chase(const volatile char *memory, long steps)
{
	for (unsigned long line = 0; steps > 0; steps--)
		line = (line * 1664525 + 1013904223 + memory[line * 64]) % LINES;
}

FRAME void misses(long steps)
{
	char *memory = allocate(LINES * 64);

	memset(memory, 4, LINES * 64);
	chase(memory, steps);
	count = 100 * steps;
	one_part();
	NO_TAIL_CALL();
}

/* QEMU notices that the instruction counter overflowed only at the next interrupt. */
static int tick(void)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attr),
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = 50000,
	};

	return syscall(SYS_perf_event_open, &attr, -1, 0, -1, 0) < 0 ? 1 : pause();
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	double amount = argc > 2 ? strtod(argv[2], NULL) : 1;

	if (argc > 3) {
		rounds = (long)amount;
		count = strtol(argv[3], NULL, 10);
	}
	if (strcmp(mode, "split") == 0) {
		split();
	} else if (strcmp(mode, "spin") == 0) {
		while ((double)clock() < amount * CLOCKS_PER_SEC)
			split();
	} else if (strcmp(mode, "faults") == 0) {
		faults((long)amount);
	} else if (strcmp(mode, "misses") == 0) {
		misses((long)amount);
	} else {
		return strcmp(mode, "tick") == 0 ? tick() : 2;
	}
	return 0;
}
