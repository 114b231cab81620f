/* The contents of one file of the spool, as spool.h describes them. */
#pragma once

#include "common/buffer.h"

#define SPOOL_HEADER_SIZE 80 /* at most */

struct spool_header {
	char format[17];
	uint32_t profile_count;
	bool is_version_1;
	uint32_t checksum;
	size_t size; /* where the body starts */
};

void spool_file_write(const char *format, uint32_t profile_count, const struct buffer *body,
		      struct buffer *out);
/* False if these first bytes are of no known version. */
bool spool_header_parse(const void *bytes, size_t size, struct spool_header *out);
/* Leaves only the body in `contents`. False if the file is damaged. */
bool spool_file_unwrap(struct buffer *contents);
