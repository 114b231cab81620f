/*
 * The sink that sums the stream, and every few seconds spools it as the requests that its
 * destination takes. A thread of its own sends them.
 */
#pragma once

#include "agent/metrics/metrics.h"
#include "agent/push/options.h"
#include "common/log.h"
#include "store/folder.h"
#include "stream/sink.h"

/* All arguments are borrowed. Destroying it may wait a few seconds for the server. */
struct error *push_create(const struct push_options *options, const struct folder *folder,
			  struct metrics *metrics, const struct logger *logger, struct sink **out);
/* Spools what it holds as soon as the stream has reached `time`. */
void push_end_window_by(struct sink *sink, uint64_t time);
