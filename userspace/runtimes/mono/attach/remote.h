/*
 * Reads a running process's memory without stopping it. Whatever comes back is untrusted, and may
 * be torn or already freed. Failure is sticky, as with a cursor: a failed read gives zeros.
 */
#pragma once

#include "common/buffer.h"

#define REMOTE_PAGE_SIZE 4096

struct remote {
	int fd; /* /proc/PID/mem, which stays bound to one address space across an exec */
	bool failed;
	struct remote_page *pages; /* while caching */
};

/* Keeps the pages that are read from now on, for following many pointers to settled data. */
void remote_start_caching(struct remote *remote);
void remote_stop_caching(struct remote *remote);

/* Returns whether this read worked. */
bool remote_read(struct remote *remote, uint64_t address, void *out, size_t size);
/* Appends a string of at most `limit` bytes, and an uncounted NUL. */
bool remote_string(struct remote *remote, uint64_t address, size_t limit, struct buffer *out);
bool remote_string_equals(struct remote *remote, uint64_t address, const char *text);
/* The address of a dynamic symbol of the ELF object whose header is at `base`, or 0. */
uint64_t remote_symbol(struct remote *remote, uint64_t base, const char *name);

#define DEFINE_REMOTE_READ(bits)                                                                   \
	static inline uint##bits##_t remote_u##bits(struct remote *remote, uint64_t address)       \
	{                                                                                          \
		uint##bits##_t value;                                                              \
                                                                                                   \
		remote_read(remote, address, &value, sizeof(value));                               \
		return value;                                                                      \
	}
DEFINE_REMOTE_READ(8)
DEFINE_REMOTE_READ(16)
DEFINE_REMOTE_READ(32)
DEFINE_REMOTE_READ(64)
