/*
 * The container around a recording's records: the header, compression and the features. After
 * every system call that it makes, whether that works or not, a file is a valid perf.data that
 * holds all that was committed before.
 */
#pragma once

#include <zstd.h>

#include "formats/perf/extension.h"
#include "formats/perf/write/features.h"

#define FEATURE_COUNT 32

/* Zero it, then set the first four fields, as in struct perf_data_writer_options. */
struct perf_output {
	int fd;
	const char *path;
	bool is_pipe;
	int compression_level;

	struct perf_event_attr attrs[MAX_COUNTERS];
	struct buffer features[FEATURE_COUNT];
	struct perf_file_header header; /* its data section is what has been committed */
	struct buffer staged;
	ZSTD_CCtx *compressor;
	uint64_t size;
	bool has_late_names;
};

void perf_output_deinit(struct perf_output *output);

/* Keeps no pointer into `info`. After an error from any of these, only deinit the output. */
struct error *perf_output_begin(struct perf_output *output, const struct stream_info *info);
/* Copies or compresses the records, for the next commit. */
struct error *perf_output_stage(struct perf_output *output, const struct record_buffer *records);
/* Tells readers that no record after the next such mark is older than one before this. */
void perf_output_end_round(struct perf_output *output);
/* `build_ids` is the contents of the BUILD_ID feature, or NULL. */
struct error *perf_output_commit(struct perf_output *output, const struct buffer *build_ids);
/* Tells readers of a file to look ahead for names. */
struct error *perf_output_flag_late_names(struct perf_output *output);
