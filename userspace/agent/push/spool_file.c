#include "agent/push/spool_file.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#include "common/text.h"

#define VERSION_1_START "name="
#define VERSION_2_START "mixprof spool 2 "

void spool_file_write(const char *format, uint32_t profile_count, const struct buffer *body,
		      struct buffer *out)
{
	buffer_printf(out, VERSION_2_START "%s %" PRIu32 " %08lx\n", format, profile_count,
		      crc32_z(0, body->data, body->size));
	buffer_append(out, body->data, body->size);
	out->failed |= body->failed;
}

bool spool_header_parse(const void *bytes, size_t size, struct spool_header *out)
{
	char line[SPOOL_HEADER_SIZE + 1] = "";

	memcpy(line, bytes, min_u64(size, SPOOL_HEADER_SIZE));
	*out = (struct spool_header){ "pyroscope", 1, text_starts_with(line, VERSION_1_START) };
	if (!text_starts_with(line, VERSION_2_START))
		return out->is_version_1;
	char *at = line + strlen(VERSION_2_START);
	int length = (int)strcspn(at, " ");
	uint64_t count = strtoul(at + length, &at, 10);
	uint32_t checksum = strtoul(at, &at, 16);

	if (*at != '\n' || !count || count > UINT32_MAX)
		return false;
	*out = (struct spool_header){ "", count, false, checksum, at + 1 - line };
	snprintf(out->format, sizeof(out->format), "%.*s", length, line + strlen(VERSION_2_START));
	return true;
}

bool spool_file_unwrap(struct buffer *contents)
{
	struct spool_header header;

	if (!spool_header_parse(contents->data, contents->size, &header))
		return false;
	buffer_consume(contents, header.size);
	return header.is_version_1 || crc32_z(0, contents->data, contents->size) == header.checksum;
}
