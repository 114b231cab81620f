#include "common/gzip.h"

#define ZLIB_CONST
#include <limits.h>
#include <zlib.h>

#define WINDOW_BITS (MAX_WBITS + 16) /* the 16 asks for gzip's header and trailer */
#define SMALLEST_FILE 18
#define LARGEST_RATIO 1032 /* that deflate can reach */

struct error *gzip_compress(const void *plain, size_t size, struct buffer *out)
{
	z_stream stream = { .next_in = plain, .avail_in = size };

	if (size > INT_MAX)
		return error_create("cannot compress more than 2 GiB; choose fewer samples");
	TRY_ALLOC(deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, WINDOW_BITS, 8,
			       Z_DEFAULT_STRATEGY) == Z_OK);
	stream.avail_out = deflateBound(&stream, size);
	stream.next_out = buffer_extend(out, stream.avail_out);
	bool is_whole = stream.next_out && deflate(&stream, Z_FINISH) == Z_STREAM_END;

	deflateEnd(&stream);
	TRY_ALLOC(is_whole);
	out->size -= stream.avail_out;
	return NULL;
}

struct error *gzip_decompress(const void *file, size_t size, struct buffer *out)
{
	z_stream stream = { .next_in = file,
			    .avail_in = size,
			    .avail_out = gzip_plain_size(file, size) };

	if (!stream.avail_out || stream.avail_out / LARGEST_RATIO > size)
		return error_create("the gzip data is damaged");
	TRY_ALLOC(stream.next_out = buffer_extend(out, stream.avail_out));
	TRY_ALLOC(inflateInit2(&stream, WINDOW_BITS) == Z_OK);
	bool is_whole = inflate(&stream, Z_FINISH) == Z_STREAM_END;

	inflateEnd(&stream);
	return is_whole ? NULL : error_create("the gzip data is damaged");
}

uint32_t gzip_plain_size(const void *file, size_t size)
{
	uint32_t plain_size = 0;

	if (size >= SMALLEST_FILE && memcmp(file, "\x1f\x8b", 2) == 0)
		memcpy(&plain_size, (const char *)file + size - sizeof(plain_size),
		       sizeof(plain_size));
	return plain_size;
}
