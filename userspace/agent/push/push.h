/*
 * The sink that sums the stream by series, and every few seconds spools a pprof profile for each
 * series and event, cut to Pyroscope's limits. A thread of its own sends them.
 */
#pragma once

#include "agent/metrics/metrics.h"
#include "agent/push/http.h"
#include "agent/push/series.h"
#include "common/log.h"
#include "store/folder.h"
#include "stream/sink.h"

struct push_options {
	struct http_options http;
	struct series_options series;
	uint64_t interval;
	uint64_t max_spool_size;
	uint64_t max_profile_size; /* before compression */
	bool has_raw_frames;       /* the stream is not folded */
};

/* All arguments are borrowed. Destroying it may wait a few seconds for the server. */
struct error *push_create(const struct push_options *options, const struct folder *folder,
			  struct metrics *metrics, const struct logger *logger, struct sink **out);
/* Spools what it holds as soon as the stream has reached `time`. */
void push_end_window_by(struct sink *sink, uint64_t time);
