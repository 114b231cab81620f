/*
 * The stage that writes the stream as a series of recordings, and deletes the oldest. Files change
 * at the end of a round, so each sample goes to exactly one. A failure to write is not an error:
 * the samples are counted, and the first file that works again says how many they were.
 */
#pragma once

#include "common/log.h"
#include "store/folder.h"
#include "stream/sink.h"

struct rotation_options {
	uint64_t interval;
	uint64_t max_size; /* of all recordings together */
	uint64_t max_age;
	int compression_level;
};

/* Counts since the start, but for the folder's size. */
struct rotation_totals {
	uint64_t samples_written;
	uint64_t samples_unwritten;
	uint64_t files_started;
	uint64_t files_deleted;
	uint64_t write_failures;
	uint64_t folder_bytes;
};

/* `folder` and `logger` are borrowed. */
struct error *rotation_create(const struct rotation_options *options, const struct folder *folder,
			      const struct logger *logger, struct sink **out);
const struct rotation_totals *rotation_totals(struct sink *sink);
/* Starts a new file as soon as the stream has reached `time`. */
void rotation_end_file_by(struct sink *sink, uint64_t time);
/* Has each later file repeat a notice, which is borrowed, whenever that is not empty. */
void rotation_repeat_notice(struct sink *sink, const char *notice);
