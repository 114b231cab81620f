/* How far a stream can be trusted: its shortfalls, each with a cause and a remedy. */
#pragma once

#include "common/buffer.h"
#include "common/intern.h"
#include "stream/sink.h"

struct unnamed_module {
	enum unnamed_cause cause;
	uint64_t samples[2]; /* as the sampled function, and as a caller */
};

struct unnamed_counts {
	uint64_t leaf[UNNAMED_CAUSE_COUNT];   /* the sampled function has no name */
	uint64_t caller[UNNAMED_CAUSE_COUNT]; /* it has one, but some caller does not */
};

/* The samples of one stream that a late name could still put right, grouped by what they lack. */
struct unnamed_stacks {
	struct intern_table sites; /* those that await a name */
	VECTOR(bool) is_named;     /* for each of those */
	struct intern_table gaps;
	u64_vector samples; /* for each of the gaps */
	size_t size;
	struct id_memo numbers; /* see number_of() */
};

/* Counts are of samples, and a group's sample is one. A zeroed struct has seen nothing. */
struct quality {
	uint64_t samples;
	uint64_t unwound_in_kernel;
	uint64_t guessed;
	uint64_t ambiguous;
	uint64_t runtime_samples[RUNTIME_ID_COUNT];
	uint64_t lacking_managed[RUNTIME_ID_COUNT][LACK_COUNT];
	uint64_t truncated[TRUNCATION_COUNT];
	uint64_t tallies[TALLY_KIND_COUNT];
	struct intern_table notices; /* distinct lines, in order of arrival */
	uint64_t omitted_notices;

	struct intern_table unnamed_modules;         /* paths, for the summary's examples */
	VECTOR(struct unnamed_module) unnamed_files; /* one for each of those */
	struct unnamed_counts final_unnamed;         /* no late name can change these */
	struct unnamed_stacks unnamed;
};

void quality_deinit(struct quality *quality);
/* Call between streams that count into one struct, since module ids start again. */
void quality_next_stream(struct quality *quality);
/* Counts one event from after the namer. */
struct error *quality_count(struct quality *quality, const struct event *event);
/* A stage that counts into `quality`, which it borrows. */
struct error *quality_stage_create(struct quality *quality, struct sink *next, struct sink **out);

uint64_t quality_lost(const struct quality *quality);
uint64_t quality_truncated(const struct quality *quality);
/* With the late names so far taken into account. */
struct unnamed_counts quality_unnamed_counts(const struct quality *quality);
uint64_t quality_unnamed(const struct quality *quality);
/* The share of the time that counters ran, which is below 1 if they were multiplexed. */
double quality_running_share(const struct quality *quality);

struct shortfall {
	const char *kind; /* "lost", "throttled", "truncated", "unnamed", ... */
	uint64_t count;
	const char *cause;
	const char *remedy;
	const char *example;     /* the file most to blame, owned by the quality, or NULL */
	enum runtime_id runtime; /* whose samples lack their frames, if that is the kind */
};

#define MAX_SHORTFALLS (40 + RUNTIME_ID_COUNT * LACK_COUNT)

/* Lists those that occurred, and returns how many. Causes and remedies are static. */
size_t quality_shortfalls(const struct quality *quality, struct shortfall out[MAX_SHORTFALLS]);
/* Appends the summary that commands end with, as printable lines. */
void quality_describe(const struct quality *quality, struct buffer *out);
