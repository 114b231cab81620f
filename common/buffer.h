/*
 * A growable run of bytes, the writing counterpart of a cursor. A zeroed buffer is empty. Failure
 * to allocate is sticky, so a writer appends freely and checks `failed` once.
 */
#pragma once

#include <string.h>

#include "common/macros.h"

struct buffer {
	uint8_t *data;
	size_t size;
	size_t capacity;
	bool failed;
};

void buffer_deinit(struct buffer *buffer);

/* Adds `size` uninitialised bytes and returns them, or NULL on failure. */
void *buffer_extend(struct buffer *buffer, size_t size);
/* Appends the string and its NUL. */
void buffer_string(struct buffer *buffer, const char *text);
/* Appends text, and keeps a NUL after it that `size` does not count. */
void buffer_printf(struct buffer *buffer, const char *format, ...) printf_like(2);
void buffer_uleb128(struct buffer *buffer, uint64_t value);
void buffer_sleb128(struct buffer *buffer, int64_t value);
/* Appends zeros up to a multiple of `alignment`, a power of two. */
void buffer_align(struct buffer *buffer, size_t alignment);
/* Drops the first `size` bytes. */
void buffer_consume(struct buffer *buffer, size_t size);

static inline void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
	if (!size)
		return;
	if (!buffer->failed && size <= buffer->capacity - buffer->size)
		buffer->size += size;
	else if (!buffer_extend(buffer, size))
		return;
	assert(buffer->data);
	memcpy(buffer->data + buffer->size - size, data, size);
}

#define DEFINE_BUFFER_WRITE(bits)                                                                  \
	static inline void buffer_u##bits(struct buffer *buffer, uint##bits##_t value)             \
	{                                                                                          \
		buffer_append(buffer, &value, sizeof(value));                                      \
	}
DEFINE_BUFFER_WRITE(8)
DEFINE_BUFFER_WRITE(16)
DEFINE_BUFFER_WRITE(32)
DEFINE_BUFFER_WRITE(64)
