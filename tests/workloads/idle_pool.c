/*
 * A pool of eight threads with three tasks, none of which ends: two wait for a reply, on a
 * condition as the idle threads do, and one for a lock. It runs until its input is closed.
 */
#include <pthread.h>
#include <stdio.h>

#define FRAME __attribute__((noinline, noipa))
#define KEEP_FRAME() __asm__ volatile("" ::: "memory")
#define THREADS 8

static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t account = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_task = PTHREAD_COND_INITIALIZER;
static pthread_cond_t has_reply = PTHREAD_COND_INITIALIZER;
static int tasks = 3;

FRAME static void await_reply(void)
{
	pthread_mutex_lock(&queue);
	for (;;)
		pthread_cond_wait(&has_reply, &queue);
}

FRAME static void update_account(void)
{
	pthread_mutex_lock(&account);
	KEEP_FRAME();
}

FRAME static void *serve(void *unused)
{
	pthread_mutex_lock(&queue);
	while (!tasks)
		pthread_cond_wait(&has_task, &queue);
	int task = tasks--;

	pthread_mutex_unlock(&queue);
	if (task == 1)
		update_account();
	else
		await_reply();
	return unused;
}

int main(void)
{
	pthread_t thread;

	pthread_mutex_lock(&account);
	for (int i = 0; i < THREADS; i++)
		pthread_create(&thread, NULL, serve, NULL);
	puts("ready");
	fflush(stdout);
	getchar();
	return 0;
}
