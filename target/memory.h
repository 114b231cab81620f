/*
 * Reads a running process's memory without stopping it. Whatever comes back is untrusted, and may
 * be torn or already freed. Failure is sticky, as with a cursor: a failed read gives zeros.
 * Reads fail once the process has execed or exited, and never reach the pid's next owner.
 * They also fail on a page that would have to be fetched from FUSE or NFS, rather than wait for it.
 */
#pragma once

#include "common/cursor.h"
#include "target/target.h"

#define MEMORY_PAGE_SIZE 4096

/* struct memory memory = { target }; target_open_memory() says why reads would fail. */
struct memory {
	struct target *target; /* borrowed */
	bool failed;
	/* Fails on any page that is neither in memory nor swapped, which spares reading the maps.
	 */
	bool wants_only_used_pages;
	struct cached_page *pages; /* while caching */
	/* A run of struct kept_block. What lies within one is read from it, even after the exit. */
	struct cursor kept;
	/* Reads fail beyond this cost, if it is not 0. A system call costs 1, and so does a page.
	 */
	uint32_t cost_limit;
	uint64_t cost;
};

static inline bool memory_is_over_limit(const struct memory *memory)
{
	return memory->cost_limit && memory->cost > memory->cost_limit;
}

/* Keeps the pages that are read from now on, for following many pointers to settled data. */
void memory_start_caching(struct memory *memory);
void memory_stop_caching(struct memory *memory);

/* The longest run of kept bytes that starts at `address`. */
struct cursor memory_find_kept(const struct memory *memory, uint64_t address);
/* Returns whether this read worked. */
bool memory_read(struct memory *memory, uint64_t address, void *out, size_t size);
/* Appends a string of at most `limit` bytes, and an uncounted NUL. */
bool memory_string(struct memory *memory, uint64_t address, size_t limit, struct buffer *out);
bool memory_string_equals(struct memory *memory, uint64_t address, const char *text);
/* The address of a dynamic symbol of the ELF object whose header is at `base`, or 0. */
uint64_t memory_symbol(struct memory *memory, uint64_t base, const char *name);

#define DEFINE_MEMORY_READ(bits)                                                                   \
	static inline uint##bits##_t memory_u##bits(struct memory *memory, uint64_t address)       \
	{                                                                                          \
		uint##bits##_t value;                                                              \
                                                                                                   \
		memory_read(memory, address, &value, sizeof(value));                               \
		return value;                                                                      \
	}
DEFINE_MEMORY_READ(8)
DEFINE_MEMORY_READ(16)
DEFINE_MEMORY_READ(32)
DEFINE_MEMORY_READ(64)
