/* Builds the parts of a perf.data that describe the whole recording. */
#pragma once

#include "common/buffer.h"
#include "formats/perf/format.h"
#include "stream/event.h"

/* perf 6.1 refuses a longer attr. */
#define WRITTEN_ATTR_SIZE PERF_ATTR_SIZE_VER7
/* The most that one COMPRESSED record unpacks to. */
#define COMPRESSED_CHUNK_SIZE 60000

struct feature_source {
	const struct stream_info *info;
	const struct perf_event_attr *attrs; /* as written, one for each counter */
	int compression_level;
};

/* The attr that describes the records that we write for a counter. */
struct perf_event_attr perf_written_attr(const struct stream_info *info, uint32_t counter);
/* Appends the contents of a feature: nothing if we do not write it or have nothing to say. */
void perf_feature_write(const struct feature_source *source, enum perf_feature feature,
			struct buffer *out);
