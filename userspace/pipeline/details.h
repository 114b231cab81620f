/*
 * The stage that turns what a sample holds besides its stack into labels, with perf's sort keys as
 * their keys. It comes before the namer, in replays.
 */
#pragma once

#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

enum sample_detail {
	SAMPLE_DETAIL_NONE,
	SAMPLE_DETAIL_FIELDS,   /* of trace events, and of memory accesses */
	SAMPLE_DETAIL_MEMORY,   /* and an access weighs its latency */
	SAMPLE_DETAIL_BRANCHES, /* each branch becomes a sample of its own */
};

struct error *details_stage_create(enum sample_detail detail, struct symbolizer *symbolizer,
				   struct sink *next, struct sink **out);
