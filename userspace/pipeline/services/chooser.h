/*
 * Two stages that drop the samples that a service's settings do not ask for. Events are sampled at
 * the highest rate that any service wants. A service that wants less keeps an even share of its
 * samples, each with a weight to match. What is dropped is counted as TALLY_LEFT_OUT. A process
 * that is left out wholly is from then on skipped in the kernel.
 */
#pragma once

#include "pipeline/services/table.h"
#include "stream/sink.h"

struct service_choice {
	uint64_t counters;  /* a bit for each that it is sampled for; none leaves it out */
	uint32_t frequency; /* or 0 for each counter's own */
};

struct service_policy {
	struct service_choice (*choose)(const struct service_policy *policy, const char *service);
	uint32_t frequencies[MAX_COUNTERS]; /* at which to sample, or 0 for a fixed period */
};

struct chooser;
struct sampler_skipped;

/* `skipped` is borrowed, and NULL without BPF. It keeps every sample until it has a policy. */
struct error *chooser_create(struct sampler_skipped *skipped, struct chooser **out);
void chooser_destroy(struct chooser *chooser);

/* For the samples from `time` on. Both it and the one before are borrowed until the next call. */
void chooser_set_policy(struct chooser *chooser, const struct service_policy *policy,
			uint64_t time);

/* Comes before the unwinder, to save its work. `services` is borrowed. */
struct sink *chooser_front(struct chooser *chooser, struct service_table *services);
/* Comes after the stages that make samples of waits and calls. */
struct sink *chooser_back(struct chooser *chooser);
