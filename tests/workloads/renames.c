/* Takes COUNT names in turn, from name-0 on, with one page fault under each. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	char *page = mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int count = argc > 1 ? atoi(argv[1]) : 0;
	char name[16];

	for (int i = 0; i < count; i++) {
		snprintf(name, sizeof(name), "name-%d", i);
		prctl(PR_SET_NAME, name);
		*(volatile char *)page = 1;
		madvise(page, 1, MADV_DONTNEED);
		/* So that the rings keep up. */
		if (i % 16 == 0)
			usleep(1000);
	}
	return 0;
}
