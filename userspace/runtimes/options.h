/* What a recording, or the replay of one, asks of the runtimes stage. */
#pragma once

#include "common/file.h"
#include "common/log.h"
#include "common/vector.h"
#include "stream/counter.h"

/* How far a recording can read the stacks of what it launches. */
enum reading_ability {
	READS_ALL,
	READS_WITHOUT_BPF, /* only readers that follow native frames work */
	READS_NO_FRAMES,   /* frame pointers alone tell a reader too little */
	READS_NO_MEMORY,
};

struct runtimes_options {
	const struct logger *logger;
	/* Borrowed. NULL for a replay, in which only perf maps and jitdumps are read. */
	struct targets *targets;
	bool may_attach; /* ask running processes for their methods over their own channels */
	const char *const *attach_limit; /* see stage/attach_limit.h */
	bool wants_lines;
	const char *nettrace_path;          /* keep CoreCLR's trace here, or NULL */
	const struct file_owner *sudo_user; /* gets that trace; or NULL */
	const char *recording_folder;       /* in a replay, also look for maps and jitdumps here */
	const char *symfs;
	char *const *command; /* what will be launched, or NULL */
	/* A bit for each runtime_id whose settings the command gets, needed or not. */
	uint32_t injected_runtimes;
	bool may_probe; /* set probes in running processes, within `attach_limit` */

	/* Which of the samples that runtimes take themselves to keep. */
	uint64_t delay;
	const int_vector *threads; /* all if it is NULL or empty */

	/* Set by runtimes_use_counters(). */
	const struct counter_info *counters;
	uint32_t counter_count;
	bool has_probes; /* so a hook's reports arrive */
};

/* The recording's first counter of the kind, whose `leader` is its index, or NULL. */
static inline const struct counter_info *runtimes_counter(const struct runtimes_options *options,
							  enum counter_kind kind)
{
	uint32_t index = counter_find(options->counters, options->counter_count, kind);

	return index < options->counter_count ? &options->counters[index] : NULL;
}

/* 0 unless allocations are sampled. */
static inline uint64_t runtimes_allocation_period(const struct runtimes_options *options)
{
	const struct counter_info *counter = runtimes_counter(options, COUNTER_ALLOCATION);

	return counter ? counter->attr.sample_period : 0;
}

static inline bool runtimes_want_calls(const struct runtimes_options *options)
{
	return runtimes_counter(options, COUNTER_ALLOCATION) ||
	       runtimes_counter(options, COUNTER_LOCK) ||
	       runtimes_counter(options, COUNTER_EXCEPTION);
}
