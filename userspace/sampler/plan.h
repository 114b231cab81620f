/*
 * What this machine and this user's privileges make of the options. Whatever has to differ from
 * what was asked for is logged.
 */
#pragma once

#include "common/clock.h"
#include "events/counters.h"
#include "sampler/options.h"

/* Ends every side-band record, and starts every sample that the kernel writes. */
#define SAMPLE_IDENTITY                                                                            \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU)

enum kernel_feature {
	FEATURE_CGROUP_IDS,      /* in the kernel's samples */
	FEATURE_LOST_COUNTS,     /* exact ones, from read() */
	FEATURE_INHERITED_READS, /* groups that follow new threads */
	FEATURE_COUNT,
};

struct plan {
	const struct sampler_options *options;
	struct counter_list counters; /* each attr has its rate, and is known to open */
	uint32_t max_stack;
	int cgroup_fd; /* or -1 */
	bool has[FEATURE_COUNT];
	bool has_ibs;           /* AMD's PMU for precise events */
	long highest_rate;      /* at the start */
	uint64_t memory_fields; /* PERF_SAMPLE_WEIGHT and PERF_SAMPLE_DATA_SRC, or 0 */

	/* Set by plan_choose_back_end(). */
	bool uses_bpf;
	bool is_cpu_wide; /* else each thread has events of its own, which its children inherit */
	uint64_t sample_ring_size;
	uint64_t side_band_ring_size;
};

/* Fails if a task or a CPU does not exist. */
struct error *selection_check(const struct selection *selection);

/* `options` is borrowed. Checks the selection too. Deinit is needed even after a failure. */
struct error *plan_init(struct plan *plan, const struct sampler_options *options);
void plan_deinit(struct plan *plan);
void plan_choose_back_end(struct plan *plan, bool uses_bpf);
/* False if they are as small as they can be. */
bool plan_shrink_rings(struct plan *plan);

/* How much of the stack the kernel's own samples copy, or 0. */
uint32_t plan_stack_size(const struct plan *plan);
/* The attributes to open a counter with, bar its encoding for a hybrid CPU. */
struct perf_event_attr plan_counter_attr(const struct plan *plan, uint32_t counter);
struct perf_event_attr plan_side_band_attr(const struct plan *plan);
/* For an event whose only use is to own a ring of `size` bytes. */
struct perf_event_attr plan_ring_attr(bool is_for_bpf, uint64_t size);

/* The counter's encoding for this CPU, or NULL if its kind of core lacks it. */
const struct counter_encoding *plan_encoding(const struct counter_request *request, int cpu);

static inline bool counter_is_clock(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_SOFTWARE && (attr->config == PERF_COUNT_SW_CPU_CLOCK ||
						    attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

static inline const struct counter_info *plan_counter(const struct plan *plan, uint32_t counter)
{
	assert(counter < plan->counters.requests.count);
	return &plan->counters.requests.items[counter].info;
}

/* The first counter of the kind, or NULL. */
const struct counter_info *plan_find(const struct plan *plan, enum counter_kind kind);

/* Whether the scheduler hook reports threads that block. */
static inline bool plan_has_waits(const struct plan *plan)
{
	return plan->options->wants_off_cpu || plan_find(plan, COUNTER_LOCK);
}

/* Whether programs report calls, through probes or through their runtimes. */
static inline bool plan_has_calls(const struct plan *plan)
{
	return plan_find(plan, COUNTER_ALLOCATION) || plan_find(plan, COUNTER_LOCK) ||
	       plan_find(plan, COUNTER_EXCEPTION);
}

/* Whether any event is a tracepoint or a probe, or with `only_probes` the latter. */
bool plan_has_traces(const struct plan *plan, bool only_probes);

/* BPF is not shown a sample's branches, latency or data source. */
static inline bool plan_needs_kernel_samples(const struct plan *plan)
{
	return plan->options->branch_filter || plan->memory_fields;
}

/* Whether it is a perf event in a group that is read together. */
static inline bool counter_is_read(const struct counter_info *info)
{
	return info->is_read && info->kind == COUNTER_PERF_EVENT;
}

/* Whether it overflows, rather than being traced by BPF or read with its group's leader. */
static inline bool counter_samples(const struct plan *plan, uint32_t counter)
{
	const struct counter_info *info = plan_counter(plan, counter);

	return info->kind == COUNTER_PERF_EVENT && !(plan->uses_bpf && info->trace_format) &&
	       (!info->is_read || info->leader == counter);
}

/* How a running session departs from the planned rates. A zeroed struct does not. */
struct rates {
	uint32_t frequencies[MAX_COUNTERS]; /* in place of those of counters that have one */
	uint32_t divisor;                   /* of every rate */
};

/* The fixed period, or 0 if the kernel adjusts it. It turns a clock's frequency into a period. */
static inline uint64_t rates_period(const struct rates *rates, const struct plan *plan,
				    uint32_t counter)
{
	const struct perf_event_attr *attr = &plan_counter(plan, counter)->attr;
	uint64_t divisor = rates->divisor ?: 1;

	if (!attr->freq)
		return attr->sample_period * divisor;
	return counter_is_clock(attr)
		       ? SECOND / (rates->frequencies[counter] ?: attr->sample_freq) * divisor
		       : 0;
}
