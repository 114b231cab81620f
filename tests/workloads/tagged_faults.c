/*
 * Serves requests that each take one page fault. Request N has the span id N and the attribute
 * `request` N. It runs in odd() or even(), and has that name as its `http.route`, and TEXT as
 * `note`.
 *
 * A profiler reads the labels of a process only once it has met it. So first it repeats request 1,
 * for SECONDS or until there is a file named "go".
 *
 * Usage: tagged_faults SECONDS COUNT TEXT
 */
#include <endian.h>

#include "userspace/include/mixprof_span.h"

static char *page;

static inline void touch(char value)
{
	madvise(page, getpagesize(), MADV_DONTNEED);
	*(volatile char *)page = value;
}

__attribute__((noinline)) static void odd(void)
{
	touch(1);
}

__attribute__((noinline)) static void even(void)
{
	touch(2);
}

static void serve(long id, const char *text)
{
	uint64_t ids[] = { htobe64(0xabcdef), htobe64(id) };
	struct mixprof_span span;
	char number[24];

	snprintf(number, sizeof(number), "%ld", id);
	mixprof_span_begin(&span, (uint8_t *)ids, (uint8_t *)&ids[1], 1);
	mixprof_span_set(&span, 0, number);
	mixprof_span_set(&span, 1, id % 2 ? "odd" : "even");
	for (int key = 2; key < 5; key++)
		mixprof_span_set(&span, key, text);
	id % 2 ? odd() : even();
	mixprof_span_end(&span);
}

int main(int argc, char **argv)
{
	static const char *const keys[] = { "request",      "http.route", "note",
					    "service-name", "1 \"odd\"",  NULL };

	page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		    0);
	if (argc != 4 || page == MAP_FAILED || mixprof_span_init(keys) != 0)
		return 2;
	for (long left = 40 * strtol(argv[1], NULL, 10); left && access("go", F_OK) != 0; left--) {
		serve(1, argv[3]);
		usleep(25000);
	}
	for (long id = 1, count = strtol(argv[2], NULL, 10); id <= count; id++) {
		serve(id, argv[3]);
		if (id % 100 == 0)
			usleep(5000);
	}
	return 0;
}
