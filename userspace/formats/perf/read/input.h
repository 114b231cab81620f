/* Steps through the records of a perf.data, in a file or a pipe, unpacking compressed ones. */
#pragma once

#include <zstd.h>

#include "common/buffer.h"
#include "common/cursor.h"
#include "formats/reader.h"

/* Bytes that have been fetched, of which those before `position` have been used. */
struct read_window {
	struct buffer bytes;
	size_t position;
};

struct perf_input {
	const struct reader_input *file;
	uint64_t fetched;           /* the file offset that follows `raw` */
	uint64_t end;               /* UINT64_MAX to read all that there is */
	uint64_t offset;            /* of the last record, or of the compressed one that held it */
	uint64_t to_skip;           /* a payload that follows the last record */
	struct cursor tracing_data; /* that of the last record, if it is of that type */
	struct read_window raw;
	struct read_window unpacked;
	ZSTD_DCtx *decompressor;
	ZSTD_inBuffer packed;
	bool may_unpack_more;
	struct buffer aligned;
};

/* In a pipe, `start` must lie within the head. */
void perf_input_init(struct perf_input *input, const struct reader_input *file, uint64_t start,
		     uint64_t end);
void perf_input_deinit(struct perf_input *input);

/*
 * Gives the next record, aligned to 8 bytes and valid until the next call, or NULL at the end. An
 * error names the offset, and nothing more can be read after it.
 */
struct error *perf_input_next(struct perf_input *input, const struct perf_event_header **record);
