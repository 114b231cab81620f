/*
 * OpenTelemetry's ExportProfilesServiceRequest, in memory. It has a resource for each service on
 * each host, and in that a profile for each column.
 */
#pragma once

#include "profile/view/view.h"

/* What the profile must keep. */
#define OTLP_DETAIL (DETAIL_THREAD | DETAIL_CGROUP | DETAIL_LABELS)

struct otlp_options {
	uint64_t start_time; /* wall time, or 0 */
	uint64_t duration;
	/* Labels with these keys go on resources, besides those of known_labels.h. */
	struct label_set resource_keys;
	/*
	 * A larger view is split into messages of this size, or of one stack, each a millisecond
	 * later than the one before. 0 for no limit.
	 */
	size_t max_size;
	/* Takes each message, which holds until it returns. It is called at least once. */
	struct error *(*emit)(void *context, const struct buffer *message, uint32_t profile_count);
	void *context;
};

/* Sample types have the columns' names. */
struct error *otlp_encode(const struct view *view, const struct otlp_options *options);
