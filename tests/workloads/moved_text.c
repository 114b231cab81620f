/*
 * Moves its own code into anonymous memory at the same address, as servers do to get huge pages.
 * With "other", it fills the page of idle() with other code instead, and runs that.
 * Then it prints "ready", and works for as many rounds as its second argument says.
 */
#include <err.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ALONE __attribute__((noinline, aligned(65536)))

static volatile long sink;
static char *text;
static size_t text_size;

ALONE static void idle(void)
{
	sink = 0;
}

ALONE static void grind(void)
{
	for (long i = 0; i < 1000000; i++)
		sink++;
}

__attribute__((noinline)) static void serve(void (*work)(void))
{
	work();
	sink++;
}

static int find_text(struct dl_phdr_info *program, size_t size, void *context)
{
	uintptr_t mask = getpagesize() - 1;

	(void)size;
	(void)context;
	for (int i = 0; i < program->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &program->dlpi_phdr[i];
		uintptr_t start = program->dlpi_addr + segment->p_vaddr;

		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
		    (uintptr_t)grind - start < segment->p_memsz) {
			text = (char *)(start & ~mask);
			text_size = ((start + segment->p_memsz + mask) & ~mask) - (uintptr_t)text;
		}
	}
	return 1;
}

static void replace(void *place, size_t size, const void *contents, size_t contents_size)
{
	char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (copy == MAP_FAILED)
		err(1, "mmap");
	memcpy(copy, contents, contents_size);
	__builtin___clear_cache(copy, copy + size);
	if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, place) == MAP_FAILED ||
	    mprotect(place, size, PROT_READ | PROT_EXEC) < 0)
		err(1, "cannot move the code");
}

int main(int argc, char **argv)
{
#ifdef __x86_64__
	/* mov ecx, 1000000; 1: dec ecx; jnz 1b; ret */
	static const uint8_t loop[] = { 0xb9, 0x40, 0x42, 0x0f, 0, 0xff, 0xc9, 0x75, 0xfc, 0xc3 };
#else
	/* mov x0, 0xf0000; 1: subs x0, x0, 1; b.ne 1b; ret */
	static const uint32_t loop[] = { 0xd2a001e0, 0xf1000400, 0x54ffffe1, 0xd65f03c0 };
#endif
	int is_other = argc > 1 && strcmp(argv[1], "other") == 0;

	dl_iterate_phdr(find_text, NULL);
	if (is_other)
		replace(idle, getpagesize(), loop, sizeof(loop));
	else
		replace(text, text_size, text, text_size);
	puts("ready");
	fflush(stdout);
	for (long rounds = argc > 2 ? strtol(argv[2], NULL, 10) : -1; rounds; rounds--)
		serve(is_other ? idle : grind);
	return 0;
}
