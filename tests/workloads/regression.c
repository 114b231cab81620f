/*
 * Serves requests of random sizes, each of which passes through five functions:
 *
 *	regression ROUNDS [POINTS]
 *
 * sort() has 25% of the work, or POINTS more.
 */
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

static volatile uint64_t sink;

#define WORKER(name)                                                                               \
	static __attribute__((noipa, aligned(64))) void name(uint64_t steps)                       \
	{                                                                                          \
		uint64_t value = sink;                                                             \
                                                                                                   \
		while (steps--)                                                                    \
			value = value * 6364136223846793005 + steps;                               \
		sink = value;                                                                      \
	}
WORKER(parse)
WORKER(sort)
WORKER(render)
WORKER(compress)
WORKER(log_request)

int main(int argc, char **argv)
{
	double share = 25 + (argc > 2 ? strtod(argv[2], NULL) : 0);
	double sort_parts = 75 * share / (100 - share);

	srandom(getpid());
	for (long round = argc > 1 ? strtol(argv[1], NULL, 10) : 0; round > 0; round--) {
		uint64_t part = 500 + random() % 1000;

		parse(35 * part);
		sort((uint64_t)(sort_parts * (double)part));
		render(20 * part);
		compress(15 * part);
		log_request(5 * part);
	}
	return 0;
}
