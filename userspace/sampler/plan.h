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

struct plan {
	const struct sampler_options *options;
	struct counter_list counters; /* each attr has its rate, and is known to open */
	uint32_t max_stack;
	int cgroup_fd;            /* or -1 */
	bool has_build_ids;       /* in mapping records: Linux 5.12 */
	bool has_cgroup_ids;      /* in the kernel's samples: 5.7, with CONFIG_CGROUP_PERF */
	bool has_lost_counts;     /* PERF_FORMAT_LOST: 6.0 */
	bool has_inherited_reads; /* groups that follow new threads: 6.12 */

	/* Set by plan_choose_back_end(). */
	bool uses_bpf;
	bool is_cpu_wide; /* else each thread has events of its own, which its children inherit */
	uint64_t sample_ring_size;
	uint64_t side_band_ring_size;
};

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
/* perf_event_open() with `encoding`, if not NULL, in place of the attr's. Sets errno. */
int open_perf_event(struct perf_event_attr attr, const struct counter_encoding *encoding, int pid,
		    int cpu, int group_fd, unsigned long flags);

static inline bool counter_is_clock(const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_SOFTWARE && (attr->config == PERF_COUNT_SW_CPU_CLOCK ||
						    attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

/* Whether it overflows, rather than being read when its group's leader does. */
static inline bool counter_samples(const struct plan *plan, uint32_t counter)
{
	const struct counter_info *info = &plan->counters.requests.items[counter].info;

	return !info->is_read || info->leader == counter;
}

/* The fixed period, or 0 if the kernel adjusts it. It turns a clock's frequency into a period. */
static inline uint64_t planned_period(const struct perf_event_attr *attr)
{
	if (!attr->freq)
		return attr->sample_period;
	return counter_is_clock(attr) ? SECOND / attr->sample_freq : 0;
}
