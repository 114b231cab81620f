/*
 * Takes one page fault under each of 2^BITS different stacks, and then one under DEPTH frames.
 *
 * Usage: distinct_stacks BITS DEPTH
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define FRAME __attribute__((noinline))
/* Keeps the call before it from becoming a jump, and two functions from becoming one. */
#define KEEP_FRAME(tag) __asm__ volatile("" : : "r"(tag))

static char *page;

FRAME static void touch(void)
{
	madvise(page, getpagesize(), MADV_DONTNEED);
	*(volatile char *)page = 1;
	KEEP_FRAME(0);
}

static void right(int bits);

FRAME static void left(int bits)
{
	if (bits) {
		left(bits - 1);
		right(bits - 1);
	} else {
		touch();
	}
	KEEP_FRAME(1);
}

FRAME static void right(int bits)
{
	if (bits) {
		left(bits - 1);
		right(bits - 1);
	} else {
		touch();
	}
	KEEP_FRAME(2);
}

FRAME static void descend(int depth)
{
	if (depth)
		descend(depth - 1);
	else
		touch();
	KEEP_FRAME(3);
}

int main(int argc, char **argv)
{
	page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		    0);
	if (argc != 3 || page == MAP_FAILED)
		return 2;
	left((int)strtol(argv[1], NULL, 10));
	descend((int)strtol(argv[2], NULL, 10));
	return 0;
}
