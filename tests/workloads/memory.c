/*
 * Allocates, leaks or contends in known amounts: memory MODE [wait]. With "wait" it says that it is
 * ready and reads a line before it starts, and another before it ends.
 */
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))
#define USE(pointer) __asm__ volatile("" ::"r"(pointer) : "memory")
#define MIB (1 << 20)
#define WAITS 10
/* musl comes without the kernel's headers. */
#define FUTEX_WAIT_PRIVATE 128
#define FUTEX_WAKE_PRIVATE 129

static KEEP void small_blocks(void)
{
	for (int i = 0; i < 1500; i++) {
		void *block = malloc(200);

		USE(block);
		free(block);
	}
}

static KEEP void large_block(void)
{
	void *block = malloc(100000);

	USE(block);
	free(block);
}

/* 60,000,000 bytes in 300,000 calls, and 20,000,000 in 200. */
static void split(void)
{
	for (int i = 0; i < 200; i++) {
		small_blocks();
		large_block();
	}
}

#define DEFINE_USER(name, allocation, release)                                                     \
	static KEEP void name(void)                                                                \
	{                                                                                          \
		void *block = NULL;                                                                \
                                                                                                   \
		allocation;                                                                        \
		USE(block);                                                                        \
		release;                                                                           \
	}
#define MAP(size, protection) mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)

/* Each asks for 1 MiB, but for the last three. */
DEFINE_USER(use_malloc, block = malloc(MIB), free(block))
DEFINE_USER(use_calloc, block = calloc(MIB / 16, 16), free(block))
DEFINE_USER(use_realloc, USE(&block); block = realloc(block, MIB), free(block))
DEFINE_USER(use_memalign, block = memalign(256, MIB), free(block))
DEFINE_USER(use_aligned_alloc, block = aligned_alloc(256, MIB), free(block))
DEFINE_USER(use_posix_memalign, USE(posix_memalign(&block, 256, MIB)), free(block))
DEFINE_USER(use_mmap, block = MAP(MIB, PROT_READ | PROT_WRITE), munmap(block, MIB))
DEFINE_USER(grow_block, block = malloc(MIB); USE(block);
	    block = realloc(block, 2L * MIB), free(block))
DEFINE_USER(reserve_only, block = MAP(MIB, PROT_NONE), munmap(block, MIB))
DEFINE_USER(ask_too_much, block = malloc(SIZE_MAX / 4), free(block))

static void family(void)
{
	for (int i = 0; i < 10; i++) {
		use_malloc();
		use_calloc();
		use_realloc();
		use_memalign();
		use_aligned_alloc();
		use_posix_memalign();
		use_mmap();
		grow_block();
		reserve_only();
		ask_too_much();
	}
}

static KEEP void *make_request(void)
{
	void *block = malloc(10000);

	USE(block);
	return block;
}

static KEEP void leak_request(void)
{
	USE(malloc(10000));
}

static void *free_all(void *blocks)
{
	for (int i = 0; i < 990; i++)
		free(((void **)blocks)[i]);
	return NULL;
}

/* Loses 10,000,000 bytes of 1,000,000,000. The rest is freed by other threads. */
static void leak(void)
{
	for (int round = 0; round < 100; round++) {
		void *blocks[990];
		pthread_t thread;

		for (int i = 0; i < 990; i++)
			blocks[i] = make_request();
		for (int i = 0; i < 10; i++)
			leak_request();
		pthread_create(&thread, NULL, free_all, blocks);
		pthread_join(thread, NULL);
	}
}

static void in_child(void)
{
	if (fork() == 0) {
		usleep(500000);
		family();
		_exit(0);
	}
	wait(NULL);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t shared = PTHREAD_RWLOCK_INITIALIZER;
static _Atomic uint32_t own_lock;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static KEEP void *wait_for_mutex(void *waited)
{
	uint64_t start = now();

	pthread_mutex_lock(&mutex);
	*(uint64_t *)waited += now() - start;
	pthread_mutex_unlock(&mutex);
	return NULL;
}

static KEEP void *wait_for_rwlock(void *waited)
{
	uint64_t start = now();

	pthread_rwlock_rdlock(&shared);
	*(uint64_t *)waited += now() - start;
	pthread_rwlock_unlock(&shared);
	return NULL;
}

static KEEP void *wait_for_own_lock(void *waited)
{
	uint64_t start = now();

	while (own_lock)
		syscall(SYS_futex, &own_lock, FUTEX_WAIT_PRIVATE, 1, NULL);
	*(uint64_t *)waited += now() - start;
	return NULL;
}

static KEEP void *wait_for_work(void *unused)
{
	static pthread_mutex_t idle = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&idle);
	pthread_cond_wait(&never, &idle);
	return unused;
}

static KEEP void *take_a_while(void *unused)
{
	usleep(100000);
	return unused;
}

/* Prints each waiting function with its lock and its time. */
static void contend(void)
{
	void *(*const waiters[])(void *) = { wait_for_mutex, wait_for_rwlock, wait_for_own_lock };
	uint64_t waited[3] = {};
	pthread_t threads[3];

	pthread_create(threads, NULL, wait_for_work, NULL);
	pthread_create(threads, NULL, take_a_while, NULL);
	pthread_join(threads[0], NULL);
	for (int round = 0; round < WAITS; round++) {
		pthread_mutex_lock(&mutex);
		pthread_rwlock_wrlock(&shared);
		own_lock = 1;
		for (int i = 0; i < 3; i++)
			pthread_create(&threads[i], NULL, waiters[i], &waited[i]);
		usleep(40000);
		pthread_rwlock_unlock(&shared);
		own_lock = 0;
		syscall(SYS_futex, &own_lock, FUTEX_WAKE_PRIVATE, 1);
		usleep(20000);
		pthread_mutex_unlock(&mutex);
		for (int i = 0; i < 3; i++)
			pthread_join(threads[i], NULL);
	}
	printf("wait_for_mutex %p %ju\nwait_for_rwlock %p %ju\nwait_for_own_lock %p %ju\n",
	       (void *)&mutex, (uintmax_t)waited[0], (void *)&shared, (uintmax_t)waited[1],
	       (void *)&own_lock, (uintmax_t)waited[2]);
}

/* Answers each line with whether malloc() starts with a breakpoint, after it has called it. */
static void check_for_probe(void)
{
	void *(*volatile function)(size_t) = malloc;
	uint32_t first;

	for (int letter; (letter = getchar()) != EOF;) {
		small_blocks();
		memcpy(&first, (void *)function, sizeof(first));
		puts((uint8_t)first == 0xcc || (first & 0xffe0001f) == 0xd4200000 ? "probed"
										  : "clean");
	}
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} modes[] = { { "split", split },   { "family", family },   { "leak", leak },
		      { "fork", in_child }, { "contend", contend }, { "probe", check_for_probe } };

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (argc > 2) {
		puts("ready");
		getchar();
	}
	for (size_t i = 0; argc > 1 && i < sizeof(modes) / sizeof(*modes); i++) {
		if (strcmp(argv[1], modes[i].name) == 0)
			modes[i].run();
	}
	puts("done");
	if (argc > 2)
		getchar();
	return 0;
}
