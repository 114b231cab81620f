/*
 * Stands in for a thread-safe PHP 8.2, which neither Debian nor conda-forge packages. It has the
 * same exports, and two threads that each stay in a function of their own.
 */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define OFFSET_OF_GLOBALS 64
#define CURRENT_FRAME 488

struct string {
	uint32_t references;
	uint32_t type;
	uint64_t hash;
	uint64_t length;
	char text[16];
};

size_t executor_globals_offset;
static __thread char *resources;
static const char *banner;

const char *get_zend_version(void);
int zend_vm_kind(void);
int zend_is_executing(void);
void execute_ex(void);

const char *get_zend_version(void)
{
	return banner;
}

int zend_vm_kind(void)
{
	return 1;
}

int zend_is_executing(void)
{
	return *(void *volatile *)(resources + executor_globals_offset + CURRENT_FRAME) != NULL;
}

__attribute__((noinline)) void execute_ex(void)
{
	while (zend_is_executing())
		__asm__ volatile("" ::: "memory"); /* or the frame would never be written */
}

static void *run(void *text)
{
	struct string name = { .type = 6, .length = strlen(text) };
	struct string file = { .type = 6, .length = 5, .text = "a.php" };
	uintptr_t function[24] = { 2, (uintptr_t)&name, [19] = (uintptr_t)&file, 1 };
	uintptr_t frame[10] = { [3] = (uintptr_t)function, [5] = 1 << 17 };
	uintptr_t storage[128] = { [(OFFSET_OF_GLOBALS + CURRENT_FRAME) / 8] = (uintptr_t)frame };

	memcpy(name.text, text, name.length);
	resources = (char *)storage;
	execute_ex();
	resources = NULL;
	return NULL;
}

int main(void)
{
	pthread_t thread;

	banner = "Zend Engine v4.2.0";
	executor_globals_offset = OFFSET_OF_GLOBALS;
	pthread_create(&thread, NULL, run, "first");
	puts("ready");
	fflush(stdout);
	run("second");
	return 0;
}
