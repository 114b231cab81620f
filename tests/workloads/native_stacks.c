/* native_stacks MILLISECONDS SCENARIO...: spends that much CPU time under each known stack. */
#include <alloca.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __clang__
#define FRAME __attribute__((noinline, disable_tail_calls))
#else
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#endif
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

static sigjmp_buf escape;
static volatile int variable_size = 200;

FRAME void spin(long rounds)
{
	for (long i = 0; i < rounds; i++)
		KEEP(i);
}

/* These are so short that most samples fall in their prologues and epilogues. */
FRAME long inner(long a, long b, long c, long d)
{
	spin(1);
	return a * b + c * d;
}

FRAME long middle(long a, long b, long c)
{
	char buffer[100];

	KEEP(buffer);
	return inner(a, b, c, a) + a * b * c;
}

FRAME void calls(void)
{
	for (long i = 0; i < 100000; i++)
		KEEP(middle(i, i + 1, i + 2));
}

FRAME void *worker(void *repeats)
{
	for (long i = 0; i < (long)repeats; i++)
		calls();
	return NULL;
}

FRAME void run_threads(long repeats)
{
	pthread_t started[3];

	for (int i = 0; i < 3; i++) {
		if (pthread_create(&started[i], NULL, worker, (void *)repeats) != 0)
			abort();
	}
	for (int i = 0; i < 3; i++)
		pthread_join(started[i], NULL);
}

FRAME void threads(void)
{
	run_threads(20);
}

FRAME void brief_threads(void)
{
	run_threads(0);
}

FRAME void vdso(void)
{
	struct timespec now;

	for (int i = 0; i < 10000; i++)
		clock_gettime(CLOCK_MONOTONIC, &now);
}

FRAME void plt(void)
{
	for (long i = 0; i < 10000; i++)
		KEEP(labs(i));
}

FRAME void handler(int number)
{
	spin(number * 100000L);
	siglongjmp(escape, 1);
}

/* Its first instruction faults, so one byte less would name something else. */
FRAME int interrupted(const volatile int *pointer)
{
	return *pointer;
}

FRAME void fault(int flags)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = flags };

	sigaction(SIGSEGV, &action, NULL);
	if (!sigsetjmp(escape, 1))
		KEEP(interrupted((int *)(long)variable_size));
}

FRAME void signals(void)
{
	fault(0);
}

FRAME void alternate_stack(void)
{
	static char memory[1 << 16];

	sigaltstack(&(stack_t){ .ss_sp = memory, .ss_size = sizeof(memory) }, NULL);
	fault(SA_ONSTACK);
}

FRAME void ignore(int number)
{
	KEEP(number);
}

FRAME void signal_returns(void)
{
	signal(SIGUSR1, ignore);
	for (int i = 0; i < 1000; i++)
		raise(SIGUSR1);
}

FRAME __attribute__((noreturn)) void never_returns(void)
{
	spin(1000000);
	siglongjmp(escape, 1);
}

FRAME void ends_in_call(void)
{
	never_returns();
}

FRAME void no_return(void)
{
	if (!sigsetjmp(escape, 0))
		ends_in_call();
}

FRAME void allocates(void)
{
	KEEP(alloca(variable_size));
	spin(2);
}

FRAME void realigns(void)
{
	_Alignas(64) char aligned[64];

	KEEP(aligned);
	KEEP(alloca(variable_size));
	spin(2);
}

/* It needs its frame pointer back from each of them. */
FRAME void odd_frames(void)
{
	KEEP(alloca(variable_size));
	for (int i = 0; i < 100000; i++) {
		allocates();
		realigns();
	}
}

FRAME void descend(int depth)
{
	if (depth > 1)
		descend(depth - 1);
	else
		spin(2000000);
	KEEP(depth);
}

FRAME void deep_500(void)
{
	descend(500);
}

FRAME void deep_1000(void)
{
	descend(1000);
}

FRAME void large_frame(void)
{
	char buffer[100 << 10];

	KEEP(buffer);
	spin(1000000);
}

FRAME void vforks(void)
{
	pid_t child = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */

	if (child == 0)
		_exit(0);
	waitpid(child, NULL, 0);
}

FRAME void coroutine(void)
{
	spin(1000000);
}

FRAME void contexts(void)
{
#ifdef __GLIBC__
	static char memory[1 << 14];
	ucontext_t here;
	ucontext_t there;

	getcontext(&there);
	there.uc_stack = (stack_t){ .ss_sp = memory, .ss_size = sizeof(memory) };
	there.uc_link = &here;
	makecontext(&there, coroutine, 0);
	swapcontext(&here, &there);
#endif
}

FRAME void repeat(void (*scenario)(void), long milliseconds)
{
	clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);

	while (clock() < end)
		scenario();
}

#define SCENARIO(name)                                                                             \
	{                                                                                          \
#name, name                                                                        \
	}

static const struct {
	const char *name;
	void (*run)(void);
} scenarios[] = {
	SCENARIO(calls),
	SCENARIO(threads),
	SCENARIO(brief_threads),
	SCENARIO(vdso),
	SCENARIO(plt),
	SCENARIO(signals),
	SCENARIO(alternate_stack),
	SCENARIO(signal_returns),
	SCENARIO(no_return),
	SCENARIO(odd_frames),
	SCENARIO(deep_500),
	SCENARIO(deep_1000),
	SCENARIO(large_frame),
	SCENARIO(vforks),
	SCENARIO(contexts),
};

FRAME int main(int count, char **words)
{
	for (int word = 2; word < count; word++) {
		for (size_t i = 0; i < sizeof(scenarios) / sizeof(*scenarios); i++) {
			if (strcmp(words[word], scenarios[i].name) == 0)
				repeat(scenarios[i].run, strtol(words[1], NULL, 10));
		}
	}
	return 0;
}
