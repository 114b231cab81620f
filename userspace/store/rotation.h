/*
 * The stage that writes the stream as a series of recordings, and deletes the oldest. Files change
 * at the end of a round, so each sample goes to exactly one. A failure to write is not an error:
 * the samples are counted, and the first file that works again says how many they were.
 */
#pragma once

#include "agent/metrics/metrics.h"
#include "common/log.h"
#include "store/folder.h"
#include "stream/sink.h"

struct rotation_options {
	uint64_t interval;
	uint64_t max_size; /* of all recordings together */
	uint64_t max_age;
	int compression_level;
};

/* `folder`, `metrics` and `logger` are borrowed. */
struct error *rotation_create(const struct rotation_options *options, const struct folder *folder,
			      struct metrics *metrics, const struct logger *logger,
			      struct sink **out);
/* Starts a new file as soon as the stream has reached `time`. */
void rotation_hasten(struct sink *sink, uint64_t time);
/* Has each later file repeat a notice, which is borrowed, whenever that is not empty. */
void rotation_repeat_notice(struct sink *sink, const char *notice);
