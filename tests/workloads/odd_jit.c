/*
 * Writes odd code files in the working folder, and then spins until it is killed. The argument is:
 *
 *   top      a perf map with a line in the last page of the address space
 *   sparse   a sparse 10 GB jitdump of 64 MiB records
 *   hole     a sparse 10 GB jitdump of nothing but zeros
 *   unwind   a jitdump that ends in an unwind record of 60 MiB
 *   map      a perf map of 25 million lines
 *   hook     a Mono hook's stream of 6 million unloads
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FLOOD_MEGABYTES 240

static void require(int condition, const char *what)
{
	if (!condition) {
		perror(what);
		exit(1);
	}
}

static int create(const char *prefix, const char *suffix, const void *data, size_t size)
{
	char path[64];

	snprintf(path, sizeof(path), "%s%d%s", prefix, getpid(), suffix);
	int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);

	require(fd >= 0 && write(fd, data, size) == (ssize_t)size, path);
	return fd;
}

static void map_as_code(int fd)
{
	require(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0) != MAP_FAILED, "mmap");
}

static void add_hollow_record(int dump, uint32_t kind, uint32_t size)
{
	uint32_t prefix[4] = { kind, size, 1 };
	off_t end = lseek(dump, 0, SEEK_END);

	require(write(dump, prefix, sizeof(prefix)) > 0 && ftruncate(dump, end + size) == 0,
		"record");
}

static void flood(int fd, const void *item, size_t size)
{
	static char block[1 << 20];
	size_t length = 0;

	for (; length + size <= sizeof(block); length += size)
		memcpy(block + length, item, size);
	for (int i = 0; i < FLOOD_MEGABYTES; i++)
		require(write(fd, block, length) == (ssize_t)length, "flood");
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	const char *top = "fffffffffffff100 10 top\n";
	uint32_t dump_header[10] = { 0x4a695444, 1, sizeof(dump_header) };
	uint32_t events_header[12] = { 0x5058494d, 0x4d464f52, 1, sizeof(events_header) };
	uint64_t unload[5] = { sizeof(unload) | UINT64_C(2) << 32, 0, 1, 0x10, 0x1000 };
	int dump = create("jit-", ".dump", dump_header, sizeof(dump_header));
	int events = -1;

	if (strcmp(mode, "hook") == 0) {
		events = create("mixprof-", ".events", events_header, sizeof(events_header));
		map_as_code(create("libmonosgen-", ".so", "", 1));
	}
	map_as_code(dump);
	if (strcmp(mode, "top") == 0)
		create("perf-", ".map", top, strlen(top));
	for (int i = 0; i < 150 && strcmp(mode, "sparse") == 0; i++)
		add_hollow_record(dump, 99, 64 << 20);
	if (strcmp(mode, "hole") == 0)
		require(ftruncate(dump, INT64_C(10) << 30) == 0, "hole");
	if (strcmp(mode, "unwind") == 0)
		add_hollow_record(dump, 4, 60 << 20);
	if (strcmp(mode, "map") == 0)
		flood(create("perf-", ".map", "", 0), "1000 10 a\n", 10);
	if (events >= 0)
		flood(events, unload, sizeof(unload));
	for (;;)
		__asm__ volatile("");
}
