#include "runtimes/reader/c_library.h"

#include "common/arch.h"
#include "common/text.h"
#include "runtimes/reader/references.h"

/* Of `specific` in struct pthread, before glibc 2.34 began to export its layout. */
#define OLD_GLIBC_KEY_TABLE (ARCH_HOST == ARCH_X86_64 ? 0x510 : 0x310)
#define SHORT_FUNCTION 48

static bool may_be_c_library(const char *path)
{
	const char *name = text_base_name(path);

	return text_starts_with(name, "libc.") || text_starts_with(name, "libc-") ||
	       text_starts_with(name, "ld-musl-");
}

/* The first offset other than 0 that a function adds to the thread pointer, or 0. */
static int64_t first_thread_offset(struct memory *memory, uint64_t base, const char *function)
{
	uint64_t address = memory_symbol(memory, base, function);
	struct references references;
	uint8_t code[SHORT_FUNCTION];

	if (!memory_read(memory, address, code, sizeof(code)))
		return 0;
	references_find(code, sizeof(code), address, &references);
	for (size_t i = 0; i < references.count; i++) {
		if (references.items[i].has_thread_pointer && references.items[i].offset)
			return (int64_t)references.items[i].offset;
	}
	return 0;
}

static bool describe_glibc(struct memory *memory, uint64_t base, struct c_library *out)
{
	/* For debuggers: a field's size, count and offset. */
	uint64_t field = memory_symbol(memory, base, "_thread_db_pthread_specific");
	/* On arm64 struct pthread ends at the thread pointer, and on x86-64 it starts there. */
	int64_t start =
		ARCH_HOST == ARCH_ARM64 ? first_thread_offset(memory, base, "pthread_self") : 0;

	out->key_table = start + (field ? memory_u32(memory, field + 8) : OLD_GLIBC_KEY_TABLE);
	out->thread_vector = GLIBC_THREAD_VECTOR;
	return start || ARCH_HOST != ARCH_ARM64;
}

static bool describe_musl(struct memory *memory, uint64_t base, struct c_library *out)
{
	out->is_musl = true;
	out->key_table = first_thread_offset(memory, base, "pthread_getspecific");
	out->thread_vector = ARCH_HOST == ARCH_ARM64 ? -8 : 8;
	return out->key_table;
}

struct target_error *c_library_find(struct memory *memory, struct c_library *out)
{
	CLEANUP(procfs_maps_close)
	struct procfs_maps maps = procfs_maps_open(memory->target->pid, false);
	CLEANUP(memory_stop_caching) struct memory cached = { memory->target };

	*out = (struct c_library){};
	memory_start_caching(&cached);
	for (struct procfs_mapping line; maps.file && procfs_maps_next(&maps, &line);) {
		if (line.offset || !may_be_c_library(line.path))
			continue;
		if (memory_symbol(&cached, line.start, "gnu_get_libc_version")
			    ? describe_glibc(&cached, line.start, out)
			    : describe_musl(&cached, line.start, out))
			return NULL;
	}
	return target_error_create(0, "its threads' functions are not shown, as its C library is "
				      "neither glibc nor musl");
}
