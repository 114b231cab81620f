/*
 * address_reuse dlclose|exec|pid TURNS FIRST SECOND: runs two libraries in turn at one address.
 * They are builds of versioned.c. Which one is due shows in the name of its caller here.
 */
#include <dlfcn.h>
#include <err.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#define ROUNDS 20000000

typedef void work(long rounds);

FRAME static void call_first(work *function)
{
	function(ROUNDS);
}

FRAME static void call_second(work *function)
{
	function(ROUNDS);
}

static void take_turn(long turn, char **paths)
{
	void *library = dlopen(paths[turn % 2], RTLD_NOW);

	if (!library)
		errx(1, "%s", dlerror());
	work *function = (work *)dlsym(library, turn % 2 ? "second_exported" : "first_exported");

	printf("%d %p\n", getpid(), function);
	fflush(stdout);
	(turn % 2 ? call_second : call_first)(function);
	dlclose(library);
}

/* Takes any pid if `pid` is 0. */
static pid_t take_turn_as(pid_t pid, long turn, char **paths)
{
	struct clone_args arguments = { .exit_signal = SIGCHLD,
					.set_tid = pid ? (unsigned long)&pid : 0,
					.set_tid_size = pid != 0 };
	pid_t child = syscall(SYS_clone3, &arguments, sizeof(arguments));

	if (child < 0)
		err(1, "clone3");
	if (child == 0) {
		take_turn(turn, paths);
		_exit(0);
	}
	return waitpid(child, NULL, 0);
}

int main(int count, char **words)
{
	long turns = count == 5 ? strtol(words[2], NULL, 10) : 0;
	char next[32];

	if (turns && strcmp(words[1], "exec") == 0) {
		if (personality(ADDR_NO_RANDOMIZE) & ADDR_NO_RANDOMIZE)
			take_turn(turns--, words + 3);
		snprintf(next, sizeof(next), "%ld", turns);
		words[2] = next;
		return execv(words[0], words);
	}
	for (pid_t pid = 0; turns; turns--) {
		if (strcmp(words[1], "pid") == 0)
			pid = take_turn_as(pid, turns, words + 3);
		else
			take_turn(turns, words + 3);
	}
	return 0;
}
