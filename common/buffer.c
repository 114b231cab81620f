#include "common/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/vector.h"

void buffer_deinit(struct buffer *buffer)
{
	free(buffer->data);
	*buffer = (struct buffer){};
}

void *buffer_extend(struct buffer *buffer, size_t size)
{
	size_t total;

	if (buffer->failed || __builtin_add_overflow(buffer->size, size, &total) ||
	    ((total > buffer->capacity || !buffer->data) &&
	     !vector_grow(&buffer->data, &buffer->capacity, total, 1))) {
		buffer->failed = true;
		return NULL;
	}
	buffer->size = total;
	return buffer->data + total - size;
}

void buffer_string(struct buffer *buffer, const char *text)
{
	buffer_append(buffer, text, strlen(text) + 1);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	int length = vsnprintf(NULL, 0, format, arguments);

	va_end(arguments);
	char *room = length < 0 ? NULL : buffer_extend(buffer, (size_t)length + 1);

	if (!room) {
		buffer->failed = true;
		return;
	}
	va_start(arguments, format);
	vsnprintf(room, (size_t)length + 1, format, arguments);
	va_end(arguments);
	buffer->size--;
}

void buffer_uleb128(struct buffer *buffer, uint64_t value)
{
	for (; value >= 0x80; value >>= 7)
		buffer_u8(buffer, value | 0x80);
	buffer_u8(buffer, value);
}

void buffer_sleb128(struct buffer *buffer, int64_t value)
{
	for (; value < -0x40 || value >= 0x40; value >>= 7)
		buffer_u8(buffer, 0x80 | (value & 0x7f));
	buffer_u8(buffer, value & 0x7f);
}

void buffer_align(struct buffer *buffer, size_t alignment)
{
	size_t padding = align_up(buffer->size, alignment) - buffer->size;
	void *room = buffer_extend(buffer, padding);

	if (room)
		memset(room, 0, padding);
}

void buffer_consume(struct buffer *buffer, size_t size)
{
	if (!size)
		return;
	buffer->size -= size;
	memmove(buffer->data, buffer->data + size, buffer->size);
}
