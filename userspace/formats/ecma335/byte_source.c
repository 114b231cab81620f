#include "formats/ecma335/byte_source.h"

#include <unistd.h>

static bool read_bytes(const void *context, uint64_t position, void *out, size_t size)
{
	memcpy(out, (const uint8_t *)context + position, size);
	return true;
}

static bool read_file(const void *context, uint64_t position, void *out, size_t size)
{
	return pread(*(const int *)context, out, size, (off_t)position) == (ssize_t)size;
}

struct byte_source byte_source_over(const void *bytes, size_t size)
{
	return (struct byte_source){ read_bytes, bytes, 0, size };
}

struct byte_source byte_source_of_file(const int *fd, uint64_t size)
{
	return (struct byte_source){ read_file, fd, 0, size };
}

static bool holds(const struct byte_source *source, uint64_t position, uint64_t size)
{
	return position <= source->size && size <= source->size - position;
}

struct byte_source byte_source_slice(const struct byte_source *source, uint64_t position,
				     uint64_t size)
{
	if (!holds(source, position, size))
		return (struct byte_source){};
	return (struct byte_source){ source->read, source->context, source->start + position,
				     size };
}

bool byte_source_read(const struct byte_source *source, uint64_t position, void *out, size_t size)
{
	if (!size || (holds(source, position, size) &&
		      source->read(source->context, source->start + position, out, size)))
		return true;
	memset(out, 0, size);
	return false;
}

struct cursor byte_source_peek(const struct byte_source *source, uint64_t position, void *out,
			       size_t size)
{
	size = min_u64(size, source->size - min_u64(position, source->size));
	return cursor_over(out, byte_source_read(source, position, out, size) ? size : 0);
}

struct cursor byte_source_load(const struct byte_source *source, size_t limit,
			       struct buffer *storage)
{
	storage->size = 0;

	void *bytes =
		source->size && source->size <= limit ? buffer_extend(storage, source->size) : NULL;

	if (!bytes || !byte_source_read(source, 0, bytes, source->size))
		return (struct cursor){ .failed = true };
	return cursor_over(bytes, source->size);
}
