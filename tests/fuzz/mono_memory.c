/*
 * The memory of a Mono that is attached to: its dynamic symbols, its layout, its JIT tables and its
 * names. The input is mapped into this process, and read as any other process's memory is.
 */
#include <sys/mman.h>

#include "runtimes/mono/attach/discover.h"
#include "runtimes/mono/attach/table.h"
#include "tests/fuzz/support.h"

#define BASE 0x10000000
#define SIZE (16 << 10)

static struct error *check_event(void *context, const struct event *event)
{
	(void)context;
	if (event->kind != EVENT_CODE_LOAD)
		return NULL;
	fuzz_touch_text(event->code.name);
	fuzz_touch(event->code.bytes, event->code.size);
	if (strstr(event->code.name, ":Pick<"))
		fuzz_reached();
	return NULL;
}

static bool has_room(void *context)
{
	return ++*(int *)context < 100;
}

static struct error *attach(struct memory *memory, uint8_t *image, const uint8_t *data, size_t size)
{
	struct mono_table_listener listener = { check_event, has_room, &(int){ 0 } };
	struct mono_layout layout = {};
	OWNED(mono_table) table = NULL;

	TRY(mono_layout_find_globals(&layout, memory, BASE));
	TRY(mono_layout_find_fields(&layout, memory));
	fuzz_require(mono_table_create(&layout, memory, 1, &table));
	fuzz_require(mono_table_scan(table, &listener));
	/* The process runs on. The input ends in changes to it: an offset and a new byte each. */
	for (size_t i = 3; i <= min_u64(size, 12); i += 3) {
		const uint8_t *change = data + size - i;

		image[(change[0] | change[1] << 8) % SIZE] = change[2];
		fuzz_require(mono_table_scan(table, &listener));
	}
	return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t *image = mmap((void *)BASE, SIZE, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	OWNED(targets) targets = NULL;

	assert(image != MAP_FAILED);
	memcpy(image, data, min_u64(size, SIZE));
	fuzz_require(targets_create(0, &targets));

	struct memory memory = { targets_acquire(targets, getpid(), clock_now()) };

	error_destroy(attach(&memory, image, data, size));
	target_release(memory.target);
	munmap(image, SIZE);
	return 0;
}
