/*
 * A known call tree, with an inlined call, under a hostile thread name:
 *
 *   main -> heavy -> spin (3 parts)      main -> light -> spin (the argument's parts)
 */
#include <stdlib.h>
#include <sys/prctl.h>

#define PART 60000000L

static volatile long sink;

static inline __attribute__((always_inline)) void step(long count)
{
	for (long i = 0; i < count; i++)
		sink += i;
}

static __attribute__((noinline)) void spin(long parts)
{
	step(parts * PART);
}

static __attribute__((noinline)) void heavy(void)
{
	spin(3);
	sink++;
}

static __attribute__((noinline)) void light(long parts)
{
	spin(parts);
	sink++;
}

int main(int argc, char **argv)
{
	if (argc > 2)
		prctl(PR_SET_NAME, argv[2]);
	heavy();
	light(argc > 1 ? strtol(argv[1], NULL, 10) : 1);
	return 0;
}
