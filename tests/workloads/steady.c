/*
 * steady [CPU_SECONDS]: runs for that long or until it is stopped, three parts in heavy() to one in
 * light(). SIGUSR1 moves it to later().
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define ROUNDS 100000
#define KEEP __attribute__((noinline))

static volatile sig_atomic_t has_moved;
static volatile unsigned long result;

static inline __attribute__((always_inline)) void spin(unsigned long rounds, int shift)
{
	unsigned long state = result;

	while (rounds--)
		state = state * 5 + (state >> shift) + 1;
	result = state;
}

KEEP static void heavy(void)
{
	spin(3 * ROUNDS, 5);
}

KEEP static void light(void)
{
	spin(ROUNDS, 6);
}

KEEP static void later(void)
{
	spin(ROUNDS, 7);
}

KEEP static void both(void)
{
	heavy();
	light();
	result++;
}

static void move_on(int number)
{
	has_moved = number;
}

int main(int count, char **words)
{
	alarm(300); /* in case a failed test forgets it */
	signal(SIGUSR1, move_on);
	puts("steady says hello");
	fflush(stdout);
	while (count < 2 || clock() < strtod(words[1], NULL) * CLOCKS_PER_SEC) {
		if (has_moved)
			later();
		else
			both();
	}
}
