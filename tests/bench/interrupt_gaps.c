/*
 * Spins 32 frames deep, and prints how long a typical interrupt takes the CPU away, in nanoseconds.
 * Under fast sampling nearly every interrupt is a sample. Unlike a slowdown, the median gap does
 * not move with a noisy neighbour.
 *
 * Usage: interrupt_gaps SECONDS
 */
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"

#define WARM_UP (300 * MILLISECOND)
#define SHORTEST_GAP 1000
#define MAX_GAPS (1 << 20)

static uint64_t gaps[MAX_GAPS];
static size_t gap_count;

static __attribute__((noinline)) void spin(uint64_t duration)
{
	uint64_t last = clock_now();
	uint64_t start = last + WARM_UP;

	while (last < start + duration && gap_count < MAX_GAPS) {
		uint64_t now = clock_now();

		if (now - last >= SHORTEST_GAP && now > start)
			gaps[gap_count++] = now - last;
		last = now;
	}
}

/* The local keeps the call from becoming a jump, and gives the frame an ordinary size. */
#define LEVEL(name, callee)                                                                        \
	static __attribute__((noinline)) void name(uint64_t duration)                              \
	{                                                                                          \
		volatile uint64_t locals[6] = { duration };                                        \
		callee(locals[0]);                                                                 \
		locals[1] = __COUNTER__;                                                           \
	}
#define FIVE_LEVELS(name, callee)                                                                  \
	LEVEL(name##_4, callee)                                                                    \
	LEVEL(name##_3, name##_4)                                                                  \
	LEVEL(name##_2, name##_3)                                                                  \
	LEVEL(name##_1, name##_2)                                                                  \
	LEVEL(name, name##_1)

/* libc's start-up, main(), spin() and the clock's two frames make up the rest. */
FIVE_LEVELS(fifth, spin)
FIVE_LEVELS(fourth, fifth)
FIVE_LEVELS(third, fourth)
FIVE_LEVELS(second, third)
FIVE_LEVELS(first, second)

static int compare(const void *left, const void *right)
{
	return (*(const uint64_t *)left > *(const uint64_t *)right) -
	       (*(const uint64_t *)left < *(const uint64_t *)right);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		return 2;
	first((uint64_t)(strtod(argv[1], NULL) * SECOND));
	qsort(gaps, gap_count, sizeof(*gaps), compare);
	printf("%llu\n", (unsigned long long)gaps[gap_count / 2]);
	return 0;
}
