/* The perf events of every CPU, kept in step with the CPUs that are online. */
#pragma once

#include "common/hash_map.h"
#include "sampler/cpu_events.h"
#include "sampler/rings/drain.h"

struct event_set {
	struct plan *plan;
	struct program *program; /* NULL without BPF */
	struct drain *drain;     /* NULL until it is connected */
	struct thread_lists threads;
	VECTOR(struct cpu_events *) cpus;
	struct hash_map counter_by_id;
	struct counter_reading retired[MAX_COUNTERS]; /* of CPUs that went away */
	bool is_sampling;
	struct rates rates;
};

/* Raises the soft limits on open files and locked memory as far as the plan may need. */
void event_set_raise_limits(const struct plan *plan);

/* Shrinks the plan's rings if they do not fit. Deinit is needed even after a failure. */
struct error *event_set_init(struct event_set *set, struct plan *plan, struct program *program);
/* Must come before the drain is destroyed. */
void event_set_deinit(struct event_set *set);

struct error *event_set_connect(struct event_set *set, struct drain *drain);
void event_set_sample(struct event_set *set, bool is_sampling);
/* Starts only the BPF programs that need no perf event. */
void event_set_follow_switches(struct event_set *set);
void event_set_set_rates(struct event_set *set, const struct rates *rates);
/* Sets `has_gap` if a CPU ran for a while with nobody recording its side-band. */
struct error *event_set_follow_hot_plug(struct event_set *set, bool *has_gap);
void event_set_read(const struct event_set *set, struct counter_reading readings[MAX_COUNTERS]);
