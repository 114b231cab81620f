/* One CPU's rings, and the perf events that write to them. */
#pragma once

#include "sampler/bpf/program.h"
#include "sampler/rings/ring.h"

struct open_counter {
	int fd;
	int link_fd; /* its BPF attachment, or -1 */
	uint32_t counter;
	uint32_t encoding; /* an index */
	uint64_t id;       /* in its records, and in those of its inherited copies */
};

struct cpu_events {
	const struct plan *plan;
	struct program *program; /* NULL without BPF */
	int cpu;
	bool is_sampled;
	struct ring samples;
	struct ring side_band;
	int_vector side_band_fds;
	VECTOR(struct open_counter) counters;
	uint64_t time_alive; /* the side-band ring's time enabled, when last read */
};

/* Where a CPU's events are opened, if not on the CPU as a whole. */
struct thread_lists {
	int_vector sampled;
	int_vector watched; /* for side-band records: every thread that can change the mappings */
};

/*
 * Side-band records flow at once, and the counters start disabled. `program` is NULL without BPF.
 * The code of the error is ENOBUFS if smaller rings might do.
 */
struct error *cpu_events_create(const struct plan *plan, struct program *program,
				const struct thread_lists *threads, int cpu,
				struct cpu_events **out);
void cpu_events_destroy(struct cpu_events *events);
DEFINE_OWNED(cpu_events)

void cpu_events_set_sampling(struct cpu_events *events, bool is_sampling);
/* False if the CPU has been offline since the last call, which stops CPU-wide events for good. */
bool cpu_events_are_alive(struct cpu_events *events);
void cpu_events_set_rates(struct cpu_events *events, const struct rates *old,
			  const struct rates *rates);

struct counter_times {
	uint64_t enabled;
	uint64_t running;
};

struct counter_reading {
	struct counter_times times[MAX_CORE_PMUS]; /* by encoding */

	bool has_lost_pmu; /* a pinned one has been put off for good */
	uint64_t lost;
	uint64_t count; /* only for a group that the kernel reads */
};

/* Adds each counter's totals to its element of `readings`. */
void cpu_events_read(const struct cpu_events *events, struct counter_reading *readings);
