/* Untrusted bytes that are read as they are needed: from a file, a process or our own memory. */
#pragma once

#include "common/buffer.h"
#include "common/cursor.h"

/* A zeroed source is empty. It borrows `context`. */
struct byte_source {
	bool (*read)(const void *context, uint64_t position, void *out, size_t size);
	const void *context;
	uint64_t start;
	uint64_t size;
};

struct byte_source byte_source_over(const void *bytes, size_t size);
struct byte_source byte_source_of_file(const int *fd, uint64_t size);
/* A part of a source, or an empty one if that does not lie inside it. */
struct byte_source byte_source_slice(const struct byte_source *source, uint64_t position,
				     uint64_t size);

/* A failed read gives zeros. */
bool byte_source_read(const struct byte_source *source, uint64_t position, void *out, size_t size);
/* Reads up to `size` bytes, as far as the source goes. */
struct cursor byte_source_peek(const struct byte_source *source, uint64_t position, void *out,
			       size_t size);
/* Replaces the contents of `storage` with the whole source. The cursor fails above `limit`. */
struct cursor byte_source_load(const struct byte_source *source, size_t limit,
			       struct buffer *storage);
