/* Where and how a stream was recorded, as the comment lines of perf's --header. */
#pragma once

#include <stdio.h>

#include "stream/sink.h"

struct header_stage {
	struct sink sink;
	FILE *out;
};

/* Writes as the stream begins, unless `out` is NULL. It holds nothing that must be freed. */
struct header_stage header_stage(FILE *out, struct sink *next);
