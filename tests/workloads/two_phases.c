/*
 * Spends equal time in two leaves under a short recursion, or in a copy of one in anonymous memory.
 *
 * Usage: two_phases MILLISECONDS [first | second | unlink | jit]
 *   unlink   deletes the program's own file halfway
 *   jit      runs the copy, and names it in a perf map only at exit
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define ROUNDS 200000
#define KEEP __attribute__((noinline))

typedef unsigned long leaf(unsigned long rounds);

extern const char __start_copied[], __stop_copied[];
static volatile unsigned long result;

KEEP __attribute__((section("copied"))) static unsigned long first_leaf(unsigned long rounds)
{
	unsigned long state = rounds;

	while (rounds--)
		state = state * 5 + (state >> 7);
	return state;
}

KEEP static unsigned long second_leaf(unsigned long rounds)
{
	unsigned long state = rounds;

	while (rounds--)
		state = state * 9 + (state >> 5);
	return state;
}

KEEP static void descend(int depth, leaf *work)
{
	if (depth)
		descend(depth - 1, work);
	else
		result = work(ROUNDS);
	result++;
}

KEEP static void run_for(long milliseconds, leaf *work)
{
	for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;)
		descend(5, work);
}

static int run_copy(long milliseconds)
{
	size_t size = (size_t)__stop_copied - (size_t)__start_copied;
	char *code = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char path[64];

	if (code == MAP_FAILED)
		return 1;
	memcpy(code, __start_copied, size);
	__builtin___clear_cache(code, code + size);
	run_for(milliseconds, (leaf *)code);
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");

	if (!map)
		return 1;
	fprintf(map, "%lx %zx named at exit\n", (unsigned long)code, size);
	puts(path);
	return fclose(map) != 0;
}

int main(int argc, char **argv)
{
	long milliseconds = argc > 1 ? strtol(argv[1], NULL, 10) : 200;
	const char *mode = argc > 2 ? argv[2] : "";

	if (strcmp(mode, "jit") == 0)
		return run_copy(milliseconds);
	if (strcmp(mode, "second") != 0)
		run_for(milliseconds / 2, first_leaf);
	if (strcmp(mode, "unlink") == 0 && unlink(argv[0]) != 0)
		return 1;
	if (strcmp(mode, "first") != 0)
		run_for(milliseconds / 2, second_leaf);
	return 0;
}
