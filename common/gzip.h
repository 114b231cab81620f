/* Whole gzip files, in memory. */
#pragma once

#include "common/buffer.h"
#include "common/error.h"

/* Both append to `out`. */
struct error *gzip_compress(const void *plain, size_t size, struct buffer *out);
struct error *gzip_decompress(const void *file, size_t size, struct buffer *out);
/* What the file says it holds, or 0 if it is no gzip file. */
uint32_t gzip_plain_size(const void *file, size_t size);
