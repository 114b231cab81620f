/* What to sample, and how. Zero is the default for every field. */
#pragma once

#include "common/buffer.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/vector.h"

#define DEFAULT_FREQUENCY 999
#define FREQUENCY_HIGHEST UINT64_MAX

enum unwind_mode {
	UNWIND_AUTO,
	UNWIND_BPF,
	UNWIND_COPY,
	UNWIND_FRAME_POINTERS,
};

/* With no task and no cgroup, it is the whole machine. */
struct selection {
	int_vector pids; /* with what they fork */
	int_vector tids;
	int launched_pid;   /* like a pid, but only from its exec on */
	const char *cgroup; /* a path, absolute or under the cgroup mount */
	int_vector cpus;    /* narrows any of the above */
};

static inline bool selection_has_tasks(const struct selection *selection)
{
	return selection->pids.count || selection->tids.count || selection->launched_pid;
}

/* When sampling started and ended. Each is UINT64_MAX until then. */
struct sampled_span {
	uint64_t start;
	uint64_t end;
};

/* How a live session trades memory and wake-ups against delay. */
struct tuning {
	size_t queue_limit; /* before what each CPU adds */
	/* The same for events such as throws, which can come in bursts at any rate. */
	size_t burst_queue_limit;
	uint64_t side_band_ring_size;
	int short_interval_ms; /* as in drain_options */
	int long_interval_ms;
	/* Before a page gets rules in the kernel. Those cost as much as several stack copies. */
	uint32_t page_misses;
	uint64_t
		longest_hold; /* of the stream, for a runtime's names; 0 leaves it to the runtime */
};

struct sampler_options {
	const struct logger *logger;
	struct buffer *verifier_log; /* gets the log's last lines if the BPF program is refused */
	struct selection selection;
	const char *events; /* perf's -e syntax */
	uint64_t frequency;
	uint64_t period;
	uint32_t ring_pages; /* a power of two */
	uint32_t max_stack;
	enum unwind_mode unwind;
	uint64_t branch_filter; /* as branch_sample_type */
	bool wants_data_addresses;
	bool wants_weights;
	bool wants_off_cpu;
	bool starts_paused;
	bool may_skip_processes;     /* see program_skipped() */
	const struct tuning *tuning; /* NULL for that of a short run */
};

static inline const struct tuning *sampler_tuning(const struct sampler_options *options)
{
	static const struct tuning short_run = {
		.queue_limit = 32 << 20,
		.burst_queue_limit = 256 << 20,
		.side_band_ring_size = 512 << 10,
		.short_interval_ms = 10,
		.long_interval_ms = 50,
		.page_misses = 1,
	};

	return options->tuning ?: &short_run;
}
