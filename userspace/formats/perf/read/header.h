/*
 * What a perf.data says of the whole recording: its events, the machine and the build-ids. A file
 * keeps these in sections, and a pipe in the records that come first.
 */
#pragma once

#include "common/cursor.h"
#include "common/hash_map.h"
#include "common/intern.h"
#include "formats/perf/tracing_data.h"
#include "formats/reader.h"

#define NO_COUNTER UINT32_MAX

/* A zeroed header is empty. */
struct perf_header {
	uint64_t data_start;
	uint64_t data_end; /* UINT64_MAX if it is not known */
	bool is_unfinished;
	bool has_parts; /* more records lie in the files beside it */

	struct counter_info events[MAX_COUNTERS]; /* every attr, in the file's order */
	uint32_t event_count;
	struct hash_map event_by_id;
	struct hash_map build_id_by_path; /* both are ids in `strings` */
	struct intern_table strings;
	struct tracing_data tracing;
	VECTOR(const char *) command_line;

	/* Set by perf_header_settle(). The counters leave out events that only carry side-band. */
	struct stream_info info;
	struct counter_info counters[MAX_COUNTERS];
	uint32_t counter_by_event[MAX_COUNTERS];
};

void perf_header_deinit(struct perf_header *header);

bool perf_header_recognizes(const uint8_t *head, size_t size);
bool perf_header_is_pipe_mode(const uint8_t *head, size_t size);

/* Damage to the features is only a warning, since the samples can be read without them. */
struct error *perf_header_read(struct perf_header *header, const struct reader_input *input);
/* Takes what it can use from a tool's record. */
struct error *perf_header_add_record(struct perf_header *header,
				     const struct perf_event_header *record);
/* Takes what follows a PERF_TOOL_TRACING_DATA record. */
struct error *perf_header_add_tracing_data(struct perf_header *header, struct cursor data);
/* Takes mixprof's own description of the stream. */
struct error *perf_header_add_stream_entry(struct perf_header *header, struct cursor *fields,
					   bool *has_late_names);
/* Makes `info` from what has been read. Later records no longer change it. */
struct error *perf_header_settle(struct perf_header *header);

/* Gives a mapping with no build-id the one that the header lists for its file. */
void perf_header_add_build_id(const struct perf_header *header, struct mapping_info *mapping);
