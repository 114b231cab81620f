/* How far a stream can be trusted: its shortfalls, each with a cause and a remedy. */
#pragma once

#include "common/buffer.h"
#include "common/intern.h"
#include "stream/sink.h"

/* Counts are of samples. A zeroed struct has seen nothing. */
struct quality {
	uint64_t samples;
	uint64_t unwound_in_kernel;
	uint64_t guessed;
	uint64_t ambiguous;
	uint64_t truncated[TRUNCATION_COUNT];
	uint64_t unnamed[UNNAMED_CAUSE_COUNT];        /* the sampled function has no name */
	uint64_t unnamed_caller[UNNAMED_CAUSE_COUNT]; /* it has one, but some caller does not */
	uint64_t tallies[TALLY_KIND_COUNT];
	struct intern_table notices; /* distinct lines, in order of arrival */
	uint64_t omitted_notices;

	struct intern_table unnamed_modules; /* paths, for the summary's examples */
	u64_vector unnamed_module_samples;
	VECTOR(struct unnamed_jit) unnamed_jit; /* what a late name would put right */
	struct intern_table unnamed_jit_keys;
};

void quality_deinit(struct quality *quality);
/* Counts one event from after the namer. */
struct error *quality_count(struct quality *quality, const struct event *event);
/* A stage that counts into `quality`, which it borrows. */
struct error *quality_stage_create(struct quality *quality, struct sink *next, struct sink **out);

uint64_t quality_lost(const struct quality *quality);
uint64_t quality_truncated(const struct quality *quality);
uint64_t quality_unnamed(const struct quality *quality);

struct shortfall {
	const char *kind; /* "lost", "throttled", "truncated", "unnamed", ... */
	uint64_t count;
	const char *cause;
	const char *remedy;
};

#define MAX_SHORTFALLS 32

/* Lists those that occurred, and returns how many. The strings are static. */
size_t quality_shortfalls(const struct quality *quality, struct shortfall out[MAX_SHORTFALLS]);
/* Appends the summary that commands end with, as printable lines. */
void quality_describe(const struct quality *quality, struct buffer *out);
