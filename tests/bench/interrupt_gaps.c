/*
 * Spins 32 frames deep under a profiler, and prints two times in nanoseconds: how long the floor
 * takes the CPU away, and how much longer the profiler's typical sample does.
 *
 * The floor is a timer of its own, with a BPF program that only counts. It runs beside the
 * profiler's, and the two are compared in short slices, so a noisy neighbour slows both alike.
 *
 * Usage: interrupt_gaps SECONDS
 */
#include <bpf/bpf.h>
#include <err.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/macros.h"

#define WARM_UP (300 * MILLISECOND)
#define FLOOR_PERIOD 271003 /* drifts against a profiler's round rate */
#define SHORTEST_GAP 1000
#define LONGEST_FLOOR 40000 /* a longer gap has another cause too */
#define SLICE_GAPS 64
#define MAX_SLICES 4096

struct slice {
	int64_t gaps[2][SLICE_GAPS]; /* the profiler's, then the floor's */
	size_t counts[2];
};

static struct slice slices[MAX_SLICES];
static size_t slice_count;
static const volatile uint64_t *floor_count;

static void start_floor(void)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE);
	int map = bpf_map_create(BPF_MAP_TYPE_ARRAY, "count", 4, 8, 1, &options);
	/* r1 = the map's value; *r1 += 1; return 0 */
	const struct bpf_insn count[] = {
		{ BPF_LD | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_VALUE, 0, map },
		{},
		{ BPF_LDX | BPF_DW | BPF_MEM, BPF_REG_0, BPF_REG_1, 0, 0 },
		{ BPF_ALU64 | BPF_ADD, BPF_REG_0, 0, 0, 1 },
		{ BPF_STX | BPF_DW | BPF_MEM, BPF_REG_1, BPF_REG_0, 0, 0 },
		{ BPF_ALU64 | BPF_MOV, BPF_REG_0, 0, 0, 0 },
		{ BPF_JMP | BPF_EXIT, 0, 0, 0, 0 },
	};
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attr),
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = FLOOR_PERIOD,
	};
	int program = bpf_prog_load(BPF_PROG_TYPE_PERF_EVENT, "floor", "MIT", count,
				    sizeof(count) / sizeof(*count), NULL);
	int event = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);

	floor_count = mmap(NULL, sizeof(*floor_count), PROT_READ, MAP_SHARED, map, 0);
	if (floor_count == MAP_FAILED || ioctl(event, PERF_EVENT_IOC_SET_BPF, program) != 0)
		err(1, "cannot start the floor's timer");
}

static __attribute__((noinline)) void spin(uint64_t duration)
{
	uint64_t last = clock_now();
	uint64_t start = last + WARM_UP;
	/* The count is read between two readings of the clock, so either gap may hold its rise. */
	uint64_t counts[2] = {};
	/* Of the floor, while warming up. A noisy host adds many gaps that are far shorter. */
	uint64_t floor_time = 0;
	uint64_t floor_gaps = 0;

	while (last < start + duration && slice_count < MAX_SLICES) {
		uint64_t now = clock_now();
		uint64_t count = *floor_count;
		int is_floor = count != counts[0];

		if (now - last >= SHORTEST_GAP && now <= start && is_floor) {
			floor_time += min_u64(now - last, LONGEST_FLOOR);
			floor_gaps++;
		} else if (now > start && 3 * (now - last) * floor_gaps >= floor_time) {
			struct slice *slice = &slices[slice_count];

			slice->gaps[is_floor][slice->counts[is_floor]++] = (int64_t)(now - last);
			slice_count += slice->counts[is_floor] == SLICE_GAPS;
		}
		counts[0] = counts[1];
		counts[1] = count;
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
	return (*(const int64_t *)left > *(const int64_t *)right) -
	       (*(const int64_t *)left < *(const int64_t *)right);
}

static long long median(int64_t *values, size_t count)
{
	qsort(values, count, sizeof(*values), compare);
	return values[count / 2];
}

int main(int argc, char **argv)
{
	static int64_t floors[MAX_SLICES];
	static int64_t costs[MAX_SLICES];

	if (argc != 2)
		return 2;
	start_floor();
	first((uint64_t)(strtod(argv[1], NULL) * SECOND));
	for (size_t i = 0; i < slice_count; i++) {
		floors[i] = median(slices[i].gaps[1], slices[i].counts[1]);
		costs[i] = median(slices[i].gaps[0], slices[i].counts[0]) - floors[i];
	}
	printf("%lld %lld\n", median(floors, slice_count), median(costs, slice_count));
	return 0;
}
