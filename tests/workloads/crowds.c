/*
 * crowds processes|mappings|methods COUNT: has that many at once, and then runs code in all of
 * them, or in one method in a hundred. Methods are listed in /tmp/perf-PID.map, and it prints PID.
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#define PAGE_SIZE 4096L
#define METHOD_SIZE 32
#define ROUNDS 30000

typedef void work(long rounds);

extern char image_start[] __asm__("__executable_start");

/* It runs from any address, and fits in a method. */
FRAME __attribute__((aligned(METHOD_SIZE))) static void spin(long rounds)
{
	while (rounds--)
		__asm__ volatile("");
}

FRAME static void call_even(char *code)
{
	((work *)code)(ROUNDS);
}

FRAME static void call_odd(char *code)
{
	((work *)code)(ROUNDS);
}

static char *map_code(size_t size, int protection, int fd, off_t offset)
{
	char *code = mmap(NULL, size, PROT_READ | PROT_EXEC | protection,
			  MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0), fd, offset);

	if (code == MAP_FAILED)
		err(1, "mmap");
	return code;
}

FRAME static void processes(long count)
{
	int gate[2];

	if (pipe(gate) != 0)
		err(1, "pipe");
	while (count--) {
		pid_t child = fork();

		if (child < 0)
			err(1, "fork");
		if (child == 0) {
			close(gate[1]);
			if (read(gate[0], &count, 1) == 0)
				spin(10L * ROUNDS);
			_exit(0);
		}
	}
	close(gate[1]);
	while (wait(NULL) > 0)
		continue;
}

FRAME static void mappings(long count)
{
	long offset = (char *)spin - image_start;
	int fd = open("/proc/self/exe", O_RDONLY);
	char **copies = calloc(count, sizeof(*copies));

	for (long i = 0; i < count; i++)
		copies[i] = map_code(PAGE_SIZE, 0, fd, offset & -PAGE_SIZE);
	for (long i = 0; i < count; i++)
		call_even(copies[i] + offset % PAGE_SIZE);
	free(copies);
}

FRAME static void methods(long count)
{
	char *code = map_code(count * METHOD_SIZE, PROT_WRITE, -1, 0);
	char path[64];

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");

	if (!map)
		err(1, "%s", path);
	for (long i = 0; i < count; i++) {
		char *method = memcpy(code + i * METHOD_SIZE, (void *)spin, METHOD_SIZE);

		fprintf(map, "%p %x Generated.Class%ld:%s\n", method, METHOD_SIZE, i,
			i % 2 ? "odd" : "even");
	}
	fclose(map);
	printf("%d\n", getpid());
	for (long i = 0; i < count; i += 99)
		(i % 2 ? call_odd : call_even)(code + i * METHOD_SIZE);
}

int main(int count, char **words)
{
	if (count != 3)
		errx(2, "needs a kind and a count");
	(strcmp(words[1], "processes") == 0  ? processes
	 : strcmp(words[1], "mappings") == 0 ? mappings
					     : methods)(strtol(words[2], NULL, 10));
	return 0;
}
