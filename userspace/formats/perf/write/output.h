/*
 * The container around a recording's records: the header, compression and the features. After
 * every system call that it makes, whether that works or not, a file is a valid perf.data that
 * holds all that was committed before.
 */
#pragma once

#include <zstd.h>

#include "formats/perf/extension.h"
#include "formats/perf/write/features.h"
#include "formats/perf/write/writer.h"

/* Zero it, then set `options`. */
struct perf_output {
	const struct perf_data_writer_options *options;
	struct perf_event_attr attrs[MAX_COUNTERS];
	struct feature_source features;
	struct perf_file_header header; /* its data section is what has been committed */
	struct buffer staged;
	ZSTD_CCtx *compressor;
	uint64_t size;
	bool has_late_names;
	bool has_failed;
};

void perf_output_deinit(struct perf_output *output);

struct error *perf_output_begin(struct perf_output *output, const struct stream_info *info);
/* Takes the records, for the next commit. */
struct error *perf_output_stage(struct perf_output *output, struct record_buffer *records);
/* Tells readers that no record after the next such mark is older than one before this. */
void perf_output_end_round(struct perf_output *output);
struct error *perf_output_commit(struct perf_output *output);
/* Tells readers of a file to look ahead for names. */
struct error *perf_output_flag_late_names(struct perf_output *output);
