/* What to sample, and how. Zero is the default for every field. */
#pragma once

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

struct sampler_options {
	const struct logger *logger;
	struct selection selection;
	const char *events; /* perf's -e syntax */
	uint64_t frequency;
	uint64_t period;
	uint32_t ring_pages; /* a power of two */
	uint32_t max_stack;
	enum unwind_mode unwind;
	bool wants_data_addresses;
	bool wants_off_cpu;
	bool starts_paused;
	/* Wake up less often and queue less, for a profiler that is always on. */
	bool is_background;
};
