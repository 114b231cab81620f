/*
 * A JIT that does as its arguments say, one command after another. Its code lies in slots of 256
 * bytes, each a loop, of which the last has no frame. It calls them from run_a() or run_b(), so
 * that a stack shows what ran.
 *
 *   memfd               run from a memfd; comes first
 *   map TEXT            append to the perf map; @N is slot N's address, and ^N that in upper case
 *   dump VERSION KIND   start a jitdump, whose KIND is marked, unmarked, unlinked or realtime
 *   load SLOT NAME      announce a slot in the jitdump
 *   cut                 write the start of a record, and never the rest
 *   grow                make more of the region executable
 *   a SLOT MS           spin in a slot for this much CPU time; also b
 *   fork SLOT TEXT      go on in a child; the parent puts other code in a slot, appends TEXT to its
 *                       own map, prints the child's pid and waits
 *   wait                print a line, and read one
 */
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
#define SLOT_SIZE 256
#define SLOT_COUNT 10

#ifdef __x86_64__
#define MACHINE 62
/* push rbp; mov rbp, rsp; 1: dec rdi; jnz 1b; pop rbp; ret */
static const uint8_t loop[] = { 0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3 };
static const uint8_t bare_loop[] = { 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3 };
#else
#define MACHINE 183
/* stp x29, x30, [sp, -16]!; mov x29, sp; 1: subs x0, x0, 1; b.ne 1b; ldp x29, x30, [sp], 16; ret */
static const uint32_t loop[] = { 0xa9bf7bfd, 0x910003fd, 0xf1000400,
				 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0 };
static const uint32_t bare_loop[] = { 0xf1000400, 0x54ffffe1, 0xd65f03c0 };
#endif

static uint8_t *region;
static FILE *map;
static FILE *dump;
static clockid_t dump_clock = CLOCK_MONOTONIC;

static void require(int condition, const char *what)
{
	if (!condition) {
		perror(what);
		exit(1);
	}
}

static uint64_t now(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static void make_region(int uses_memfd)
{
	int fd = uses_memfd ? memfd_create("tiny", 0) : -1;

	require(!uses_memfd || ftruncate(fd, 4 * PAGE) == 0, "ftruncate");
	region = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE,
		      uses_memfd ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, fd, 0);
	require(region != MAP_FAILED, "mmap");
	for (int slot = 0; slot < SLOT_COUNT; slot++)
		memcpy(region + slot * SLOT_SIZE, loop, sizeof(loop));
	memcpy(region + (SLOT_COUNT - 1) * SLOT_SIZE, bare_loop, sizeof(bare_loop));
	__builtin___clear_cache((char *)region, (char *)region + PAGE);
	require(mprotect(region, PAGE, PROT_READ | PROT_EXEC) == 0, "mprotect");
}

static uint8_t *slot_address(const char *digit)
{
	return region + (*digit - '0') * SLOT_SIZE;
}

static void write_map(const char *text)
{
	char path[32];

	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	map = map ?: fopen(path, "a");
	require(map != NULL, path);
	for (; *text; text++) {
		if (*text == '@')
			fprintf(map, "%lx", (unsigned long)slot_address(++text));
		else if (*text == '^')
			fprintf(map, "%016lX", (unsigned long)slot_address(++text));
		else
			fputc(*text, map);
	}
	fflush(map);
}

static void start_dump(const char *version, const char *kind)
{
	char path[32];

	if (strcmp(kind, "realtime") == 0)
		dump_clock = CLOCK_REALTIME;

	uint32_t words[] = { 0x4a695444, strtol(version, NULL, 10), 40, MACHINE, 0, getpid() };
	uint64_t time_and_flags[] = { now(dump_clock), 0 };

	snprintf(path, sizeof(path), "jit-%d.dump", getpid());
	dump = fopen(path, "w+");
	require(dump != NULL, path);
	fwrite(words, sizeof(words), 1, dump);
	fwrite(time_and_flags, sizeof(time_and_flags), 1, dump);
	fflush(dump);
	if (strcmp(kind, "unlinked") == 0)
		unlink(path);
	if (strcmp(kind, "unmarked") != 0)
		require(mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0) !=
				MAP_FAILED,
			"mmap");
}

static void write_load(const uint8_t *code, const char *name, int is_cut)
{
	static uint64_t index;
	uint32_t header[] = { 0, 56 + strlen(name) + 1 + sizeof(loop) };
	uint64_t time = now(dump_clock);
	uint32_t ids[] = { getpid(), getpid() };
	uint64_t place[] = { (uintptr_t)code, (uintptr_t)code, sizeof(loop), index++ };

	fwrite(header, sizeof(header), 1, dump);
	fwrite(&time, sizeof(time), 1, dump);
	fwrite(ids, sizeof(ids), 1, dump);
	if (!is_cut) {
		fwrite(place, sizeof(place), 1, dump);
		fwrite(name, strlen(name) + 1, 1, dump);
		fwrite(code, sizeof(loop), 1, dump);
	}
	fflush(dump);
}

static void fork_worker(const char *slot, const char *text)
{
	pid_t child = fork();

	if (child == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		map = NULL;
		return;
	}
	require(child > 0 && mprotect(region, PAGE, PROT_READ | PROT_WRITE) == 0, "fork");
	memcpy(slot_address(slot), bare_loop, sizeof(bare_loop));
	write_map(text);
	printf("%d\n", child);
	fflush(stdout);
	exit(wait(NULL) != child);
}

#define DEFINE_RUN(name)                                                                           \
	__attribute__((noinline)) static void name(const char *slot, const char *milliseconds)     \
	{                                                                                          \
		uint64_t end =                                                                     \
			now(CLOCK_THREAD_CPUTIME_ID) + strtol(milliseconds, NULL, 10) * 1000000;   \
                                                                                                   \
		while (now(CLOCK_THREAD_CPUTIME_ID) < end)                                         \
			((void (*)(long))slot_address(slot))(1000000);                             \
	}
DEFINE_RUN(run_a)
DEFINE_RUN(run_b)

/* Returns the number of operands that the command took. */
static int obey(const char *command, char **operands)
{
	if (strcmp(command, "map") == 0) {
		write_map(operands[0]);
		return 1;
	}
	if (strcmp(command, "cut") == 0) {
		write_load(region, "never finished", 1);
		return 0;
	}
	if (strcmp(command, "grow") == 0) {
		require(mprotect(region, 4 * PAGE, PROT_READ | PROT_EXEC) == 0, "mprotect");
		return 0;
	}
	if (strcmp(command, "wait") == 0) {
		puts("waiting");
		fflush(stdout);
		getchar();
		return 0;
	}
	if (strcmp(command, "dump") == 0)
		start_dump(operands[0], operands[1]);
	else if (strcmp(command, "load") == 0)
		write_load(slot_address(operands[0]), operands[1], 0);
	else if (strcmp(command, "fork") == 0)
		fork_worker(operands[0], operands[1]);
	else if (strcmp(command, "a") == 0)
		run_a(operands[0], operands[1]);
	else if (strcmp(command, "b") == 0)
		run_b(operands[0], operands[1]);
	else
		require(0, command);
	return 2;
}

int main(int argc, char **argv)
{
	int uses_memfd = argc > 1 && strcmp(argv[1], "memfd") == 0;

	make_region(uses_memfd);
	for (int i = 1 + uses_memfd; i < argc; i++)
		i += obey(argv[i], argv + i + 1);
	return 0;
}
