/*
 * Forks processes named service-0, service-1 and so on, and prints "ready". Every so often each
 * takes a page fault at each of DEPTH depths. They end when their parent does.
 *
 * Usage: many_services COUNT MILLISECONDS DEPTH
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static char *page;

__attribute__((noinline)) static void descend(long depth)
{
	madvise(page, getpagesize(), MADV_DONTNEED);
	*(volatile char *)page = 1;
	if (depth > 1)
		descend(depth - 1);
	__asm__ volatile("");
}

static void serve(long number, long milliseconds, long depth, pid_t parent)
{
	char name[32];

	snprintf(name, sizeof(name), "service-%ld", number);
	prctl(PR_SET_NAME, name);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	while (getppid() == parent) {
		descend(depth);
		usleep(1000 * milliseconds);
	}
	_exit(0);
}

int main(int argc, char **argv)
{
	pid_t parent = getpid();

	page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		    0);
	if (argc != 4 || page == MAP_FAILED)
		return 2;
	for (long i = 0; i < strtol(argv[1], NULL, 10); i++) {
		if (fork() == 0)
			serve(i, strtol(argv[2], NULL, 10), strtol(argv[3], NULL, 10), parent);
	}
	dprintf(STDOUT_FILENO, "ready\n");
	pause();
	return 0;
}
