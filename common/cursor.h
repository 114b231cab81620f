/*
 * The one way to parse untrusted little-endian bytes. Failure is sticky: a read past the end gives
 * zero or NULL and so does every later one, while `position` stays where the first went wrong. A
 * parser therefore reads a whole record and checks `failed` once.
 */
#pragma once

#include <string.h>

#include "common/macros.h"

struct cursor {
	const uint8_t *data;
	size_t size;
	size_t position;
	bool failed;
};

static inline struct cursor cursor_over(const void *data, size_t size)
{
	return (struct cursor){ .data = data, .size = size };
}

static inline size_t cursor_remaining(const struct cursor *cursor)
{
	return cursor->failed ? 0 : cursor->size - cursor->position;
}

/* Steps over `size` bytes and returns where they start, which may be unaligned. */
static inline const void *cursor_bytes(struct cursor *cursor, uint64_t size)
{
	if (cursor->failed || size > cursor->size - cursor->position) {
		cursor->failed = true;
		return NULL;
	}
	cursor->position += size;
	return cursor->data ? cursor->data + cursor->position - size : NULL;
}

/* The same for `count` items, safe from overflow. */
static inline const void *cursor_array(struct cursor *cursor, uint64_t count, size_t item_size)
{
	uint64_t size;

	return cursor_bytes(cursor,
			    __builtin_mul_overflow(count, item_size, &size) ? UINT64_MAX : size);
}

/* Copies `size` bytes out, or zeroes them on failure. */
static inline void cursor_copy(struct cursor *cursor, void *out, size_t size)
{
	const void *bytes = cursor_bytes(cursor, size);

	if (bytes)
		memcpy(out, bytes, size);
	else
		memset(out, 0, size);
}

#define DEFINE_CURSOR_READ(bits)                                                                   \
	static inline uint##bits##_t cursor_u##bits(struct cursor *cursor)                         \
	{                                                                                          \
		uint##bits##_t value;                                                              \
                                                                                                   \
		cursor_copy(cursor, &value, sizeof(value));                                        \
		return value;                                                                      \
	}
DEFINE_CURSOR_READ(8)
DEFINE_CURSOR_READ(16)
DEFINE_CURSOR_READ(32)
DEFINE_CURSOR_READ(64)

/* A cursor over the next `size` bytes, which this one steps over. It fails if this one does. */
struct cursor cursor_slice(struct cursor *cursor, uint64_t size);
void cursor_seek(struct cursor *cursor, uint64_t position);
/* These two fail on a number that does not fit in 64 bits. */
uint64_t cursor_uleb128(struct cursor *cursor);
int64_t cursor_sleb128(struct cursor *cursor);
/* A NUL-terminated string inside the data, or "" on failure. */
const char *cursor_string(struct cursor *cursor);
