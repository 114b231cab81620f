/* Where and how the agent pushes. All that the pointers point at is borrowed. */
#pragma once

#include "agent/push/http.h"
#include "stream/label.h"

/* Pyroscope allows 30, among them ours and its own. */
#define MAX_SERIES_LABELS 20

/* In the order of --push-format. */
enum push_format {
	PUSH_PYROSCOPE,
	PUSH_OTLP,
	PUSH_FORMAT_COUNT,
};

struct push_options {
	enum push_format format;
	struct http_options http;
	uint64_t interval;
	uint64_t max_spool_size;
	uint64_t max_request_size; /* before compression */
	bool has_raw_frames;       /* the stream is not folded */

	/* For Pyroscope: KEY=VALUE. Each replaces a label with its key, or with no value removes
	 * it. */
	const char *series_labels[MAX_SERIES_LABELS];
	size_t series_label_count;

	/* For OTLP. */
	struct label_set resource_labels; /* those that every sample has */
	bool has_whole_url;               /* no path is added to it */
	bool sends_uncompressed;
};
