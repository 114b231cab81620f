#include "cli/doctor/workload.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "common/clock.h"

#ifdef __aarch64__
#include "cli/doctor/workload_arm64.h"
#else
#include "cli/doctor/workload_x86_64.h"
#endif

/* Several rounds, so that a change in the CPU's speed falls on both loops. */
#define ROUNDS 4
#define INSTRUCTIONS_FOR_A_CALL 1000
#define LINE_SIZE 64
#define LINES (UINT64_C(1) << 22) /* 256 MiB */

/* Each part has a section to itself, whose bounds identify it even in a stripped program. */
#define PART(name)                                                                                 \
	extern const char __start_##name[], __stop_##name[];                                       \
	__attribute__((noinline, section(#name), no_sanitize("address", "undefined"))) static void

PART(doctor_long) run_long(uint64_t instructions)
{
	execute_instructions(3 * instructions);
}

PART(doctor_short) run_short(uint64_t instructions)
{
	execute_instructions(instructions);
}

/* Each address depends on the last load, and follows no pattern that a prefetcher knows. */
PART(doctor_chase) run_chase(const volatile uint8_t *memory)
{
	for (uint64_t step = 0, line = 0; step < WORKLOAD_MISSES; step++)
		line = (line * 1664525 + 1013904223 + memory[line * LINE_SIZE]) % LINES;
}

PART(doctor_near_call) run_near_call(void)
{
	call_kernel(SYS_getppid);
}

PART(doctor_far_call) run_far_call(void)
{
	call_kernel(SYS_getuid);
}

PART(doctor_near_caller) run_near_caller(void)
{
	run_near_call();
	__asm__ volatile("");
}

PART(doctor_far_caller) run_far_caller(void)
{
	volatile char padding[256];

	padding[0] = 0;
	run_far_call();
	padding[1] = padding[0];
}

uint64_t workload_calibrate(uint64_t duration)
{
	const uint64_t unit = 10000000;
	uint64_t start = clock_read(CLOCK_THREAD_CPUTIME_ID);

	run_short(4 * unit);
	uint64_t elapsed = max_u64(clock_read(CLOCK_THREAD_CPUTIME_ID) - start, MILLISECOND);

	return max_u64(duration / elapsed, 1) * unit;
}

bool workload_run(uint64_t instructions, enum workload_kind kind)
{
	for (uint64_t i = 0;
	     kind == WORKLOAD_SYSTEM_CALLS && i < instructions / INSTRUCTIONS_FOR_A_CALL; i++) {
		run_near_caller();
		run_far_caller();
	}
	for (int round = 0; kind != WORKLOAD_SYSTEM_CALLS && round < ROUNDS; round++) {
		run_long(instructions / ROUNDS);
		run_short(instructions / ROUNDS);
	}
	if (kind != WORKLOAD_CHASE)
		return true;
	uint8_t *memory = mmap(NULL, LINES * LINE_SIZE, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return false;
	/* Unwritten pages would all be the one zero page. An even byte keeps the walk's period. */
	memset(memory, 2, LINES * LINE_SIZE);
	run_chase(memory);
	munmap(memory, LINES * LINE_SIZE);
	return true;
}

#define HOLDS(name, address)                                                                       \
	((address) >= (uintptr_t)__start_##name && (address) < (uintptr_t)__stop_##name)

enum workload_part workload_part_at(uint64_t address)
{
	if (HOLDS(doctor_long, address))
		return PART_LONG;
	if (HOLDS(doctor_short, address))
		return PART_SHORT;
	if (HOLDS(doctor_near_call, address))
		return PART_NEAR_CALL;
	if (HOLDS(doctor_near_caller, address))
		return PART_NEAR_CALLER;
	if (HOLDS(doctor_far_call, address))
		return PART_FAR_CALL;
	if (HOLDS(doctor_far_caller, address))
		return PART_FAR_CALLER;
	return HOLDS(doctor_chase, address) ? PART_CHASE : PART_COUNT;
}
