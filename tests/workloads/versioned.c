/*
 * Code in two versions, -DVERSION=first and -DVERSION=second, with the same addresses but other
 * names and frame sizes. It is a library, and a program that waits for its input to end.
 */
#include <stdio.h>

#ifndef VERSION
#define VERSION first
#endif
#define JOIN(left, right) left##_##right
#define NAME(version, name) JOIN(version, name)
#define FRAME __attribute__((noipa, no_reorder))

enum {
	first_size = 200,
	second_size = 600
};

static void NAME(VERSION, local)(long rounds);
void NAME(VERSION, exported)(long rounds);

FRAME void NAME(VERSION, exported)(long rounds)
{
	char buffer[NAME(VERSION, size)];

	NAME(VERSION, local)(rounds);
	__asm__ volatile("" : : "r"(buffer) : "memory");
}

FRAME static void NAME(VERSION, local)(long rounds)
{
	for (long i = 0; i < rounds; i++)
		__asm__ volatile("" : : "r"(i));
}

int main(int count, char **words)
{
	long rounds = 0;

	puts("started");
	fflush(stdout);
	while (getchar() != EOF)
		continue;
	if (count > 1 && sscanf(words[1], "%ld", &rounds) == 1) /* NOLINT(cert-err34-c) */
		NAME(VERSION, exported)(rounds);
	return 0;
}
