/* Waits in known ways, and prints what it measured of them as lines of "NAME SECONDS". */
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, noipa))
#define KEEP_FRAME() __asm__ volatile("" ::: "memory")
#define WAIT_US 40000

static pthread_mutex_t locks[2] = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER };
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t semaphore;
static int pipe_ends[2], tcp_ends[2], unix_ends[2], file_locks[2];
static double seconds;

static double read_clock(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static double now(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

static pthread_t start_thread(void *(*run)(void *), void *argument, const char *name)
{
	pthread_t thread;

	pthread_create(&thread, NULL, run, argument);
	pthread_setname_np(thread, name);
	return thread;
}

FRAME static void take_both(int first)
{
	pthread_mutex_lock(&locks[first]);
	pthread_barrier_wait(&barrier);
	pthread_mutex_lock(&locks[!first]);
	KEEP_FRAME();
}

/* Its stack is larger than any that a record from the kernel can hold. */
FRAME static void descend(int depth)
{
	volatile char room[4096];

	room[0] = 0;
	if (depth)
		descend(depth - 1);
	else
		take_both(1);
	room[1] = room[0];
}

FRAME static void *deposit(void *unused)
{
	take_both(0);
	return unused;
}

FRAME static void *withdraw(void *unused)
{
	volatile char untouched[16384];

	untouched[0] = 0;
	descend(49);
	untouched[1] = untouched[0];
	return unused;
}

FRAME static void deadlock(bool main_exits)
{
	pthread_barrier_init(&barrier, NULL, 3);
	pthread_t first = start_thread(deposit, NULL, "first");

	start_thread(withdraw, NULL, "second");
	pthread_barrier_wait(&barrier);
	puts("ready");
	fflush(stdout);
	if (main_exits)
		pthread_exit(NULL);
	pthread_join(first, NULL);
	KEEP_FRAME();
}

static void *spin(void *unused)
{
	for (;;)
		KEEP_FRAME();
	return unused;
}

/* The kernel's own sum of the time that this thread has been ready but not running. */
static double queued_time(void)
{
	FILE *file = fopen("/proc/thread-self/schedstat", "r");
	double queued = 0;

	if (!file || fscanf(file, "%*f %lf", &queued) != 1)
		exit(1);
	fclose(file);
	return queued / 1e9;
}

FRAME static void work(useconds_t nap)
{
	double start = now();
	double start_running = read_clock(CLOCK_THREAD_CPUTIME_ID);
	double start_queued = queued_time();

	while (now() < start + seconds) {
		if (nap)
			usleep(nap);
	}
	printf("elapsed %f\nrunning %f\nqueued %f\n", now() - start,
	       read_clock(CLOCK_THREAD_CPUTIME_ID) - start_running, queued_time() - start_queued);
}

static void share_cpu(int rivals, useconds_t nap)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	sched_setaffinity(0, sizeof(one), &one);
	while (rivals--)
		start_thread(spin, NULL, "rival");
	/* Such a thread preempts nobody when it wakes. */
	if (nap)
		sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){});
	work(nap);
}

#define NAP(number)                                                                                \
	FRAME static void nap_##number(void)                                                       \
	{                                                                                          \
		usleep(3000);                                                                      \
		KEEP_FRAME();                                                                      \
	}
NAP(1)
NAP(2)
NAP(3)
NAP(4)

FRAME static void nap_often(int count)
{
	struct rusage before, after;
	double longest = 0;

	getrusage(RUSAGE_THREAD, &before);
	while (count--) {
		double start = now();

		usleep(100);

		double length = now() - start;

		longest = length > longest ? length : longest;
	}
	getrusage(RUSAGE_THREAD, &after);
	printf("blocked %ld\nlongest %f\n", after.ru_nvcsw - before.ru_nvcsw, longest);
}

/* Each pair is a way to wait, and what another thread does to end the wait. */

#define WAIT(name, waiting, ending)                                                                \
	FRAME static void name(void)                                                               \
	{                                                                                          \
		char byte __attribute__((unused));                                                 \
                                                                                                   \
		waiting;                                                                           \
		KEEP_FRAME();                                                                      \
	}                                                                                          \
	static void end_##name(void)                                                               \
	{                                                                                          \
		ending;                                                                            \
	}

static void await_condition(int timeout_us)
{
	struct timespec end;

	clock_gettime(CLOCK_REALTIME, &end);
	end.tv_nsec += timeout_us % 1000000 * 1000L;
	end.tv_sec += timeout_us / 1000000 + end.tv_nsec / 1000000000;
	end.tv_nsec %= 1000000000;
	pthread_mutex_lock(&locks[1]);
	pthread_cond_timedwait(&condition, &locks[1], &end);
	pthread_mutex_unlock(&locks[1]);
}

static void await_readable(int fd)
{
	int epoll = epoll_create1(0);
	struct epoll_event event = { EPOLLIN };

	epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event);
	epoll_wait(epoll, &event, 1, -1);
}

static void await_child(void)
{
	if (fork() == 0)
		_exit(usleep(WAIT_US));
	wait(NULL);
}

static void write_through(void)
{
	int fd = open("synced", O_WRONLY | O_CREAT, 0600);

	for (int i = 0; i < 3; i++)
		(void)(write(fd, "x", 1) + fsync(fd));
}

#define SEND(fd) (void)!write(fd, "x", 1)

WAIT(on_mutex, pthread_mutex_lock(&locks[0]), pthread_mutex_unlock(&locks[0]))
WAIT(on_file_lock, flock(file_locks[0], LOCK_EX), flock(file_locks[1], LOCK_UN))
WAIT(on_condition, await_condition(60000000), pthread_cond_signal(&condition))
WAIT(on_semaphore, sem_wait(&semaphore), sem_post(&semaphore))
WAIT(on_timeout, await_condition(WAIT_US), )
WAIT(on_sleep, usleep(WAIT_US), )
WAIT(on_empty_poll, poll(NULL, 0, WAIT_US / 1000), )
WAIT(on_pipe, (void)!read(pipe_ends[0], &byte, 1), SEND(pipe_ends[1]))
WAIT(on_socket, (void)!read(tcp_ends[0], &byte, 1), SEND(tcp_ends[1]))
WAIT(on_silent_socket, poll(&(struct pollfd){ tcp_ends[0], POLLIN }, 1, WAIT_US / 1000), )
WAIT(on_polled_socket, await_readable(tcp_ends[0]), SEND(tcp_ends[1]))
WAIT(on_polled_unix, await_readable(unix_ends[0]), SEND(unix_ends[1]))
WAIT(on_polled_pipe, await_readable(pipe_ends[0]), SEND(pipe_ends[1]))
WAIT(on_child, await_child(), )
WAIT(on_disk, write_through(), )

#define WAY(name)                                                                                  \
	{                                                                                          \
#name, name, end_##name                                                            \
	}

static const struct way {
	const char *name;
	void (*wait)(void);
	void (*end)(void);
} ways[] = {
	WAY(on_mutex),       WAY(on_file_lock),     WAY(on_condition),     WAY(on_semaphore),
	WAY(on_timeout),     WAY(on_sleep),         WAY(on_empty_poll),    WAY(on_pipe),
	WAY(on_socket),      WAY(on_silent_socket), WAY(on_polled_socket), WAY(on_polled_unix),
	WAY(on_polled_pipe), WAY(on_child),         WAY(on_disk),
};

static bool main_is_blocked(void)
{
	char line[256] = "";
	FILE *file = fopen("/proc/self/stat", "r");

	(void)!fgets(line, sizeof(line), file);
	fclose(file);
	return strrchr(line, ')')[2] == 'S';
}

static void *end_waits(void *unused)
{
	pthread_mutex_lock(&locks[0]);
	for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++) {
		pthread_barrier_wait(&barrier);
		usleep(WAIT_US);
		while (!main_is_blocked())
			usleep(1000);
		usleep(1000);
		ways[i].end();
	}
	return unused;
}

static void open_files(void)
{
	struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t size = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	tcp_ends[1] = socket(AF_INET, SOCK_STREAM, 0);
	file_locks[0] = open(".", O_RDONLY);
	file_locks[1] = open(".", O_RDONLY);
	if (bind(listener, (void *)&address, size) || listen(listener, 1) ||
	    getsockname(listener, (void *)&address, &size) ||
	    connect(tcp_ends[1], (void *)&address, size) || pipe(pipe_ends) ||
	    socketpair(AF_UNIX, SOCK_STREAM, 0, unix_ends) || flock(file_locks[1], LOCK_EX))
		exit(1);
	tcp_ends[0] = accept(listener, NULL, NULL);
}

static void wait_in_every_way(void)
{
	open_files();
	sem_init(&semaphore, 0, 0);
	pthread_barrier_init(&barrier, NULL, 2);
	start_thread(end_waits, NULL, "ender");
	for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++) {
		pthread_barrier_wait(&barrier);

		double start = now() - read_clock(CLOCK_THREAD_CPUTIME_ID);

		ways[i].wait();
		printf("%s %f\n", ways[i].name,
		       now() - read_clock(CLOCK_THREAD_CPUTIME_ID) - start);
		fflush(stdout);
	}
}

FRAME static void *hold_lock(void *unused)
{
	pthread_mutex_lock(&locks[0]);
	pthread_barrier_wait(&barrier);
	usleep(seconds * 1e6);
	pthread_mutex_unlock(&locks[0]);
	return unused;
}

static void wait_long(void)
{
	pthread_barrier_init(&barrier, NULL, 2);
	start_thread(hold_lock, NULL, "holder");
	pthread_barrier_wait(&barrier);

	double start = now();

	on_mutex();
	printf("start %f\nend %f\n", start, now());
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	seconds = argc > 2 ? strtod(argv[2], NULL) : 0;
	if (strcmp(mode, "deadlock") == 0) {
		deadlock(argc > 2);
	} else if (strcmp(mode, "share") == 0 && argc == 5) {
		share_cpu(atoi(argv[3]), atoi(argv[4]));
	} else if (strcmp(mode, "kinds") == 0) {
		wait_in_every_way();
	} else if (strcmp(mode, "long") == 0) {
		wait_long();
	} else if (strcmp(mode, "naps") == 0 && argc == 3) {
		nap_often(atoi(argv[2]));
	} else if (strcmp(mode, "sequence") == 0) {
		nap_1();
		nap_2();
		nap_3();
		nap_4();
	} else {
		return 2;
	}
	return 0;
}
