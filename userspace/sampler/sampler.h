/*
 * The live source: perf events on every CPU, with or without the BPF program, as one stream in time
 * order. Its samples may still hold stack copies. One thread calls all of these.
 */
#pragma once

#include "sampler/options.h"
#include "stream/sink.h"

struct program;
struct sampler;

/* Opens everything, so that whatever can fail does so here. `options` is borrowed. */
struct error *sampler_create(const struct sampler_options *options, struct sampler **out);
void sampler_destroy(struct sampler *sampler);
DEFINE_OWNED(sampler)

/* The last is the off-CPU counter, if there is one. */
const struct counter_info *sampler_counters(const struct sampler *sampler, uint32_t *count);
/* NULL unless the kernel side unwinds with rules. */
struct rule_store *sampler_rules(struct sampler *sampler);
struct walker_store *sampler_walkers(struct sampler *sampler);
/* For setting probes. NULL without BPF. */
struct program *sampler_program(struct sampler *sampler);

/* About how many samples a second can come when every CPU is busy. */
uint64_t sampler_highest_rate(const struct sampler *sampler);

/* No event that is still to come is earlier than this. */
uint64_t sampler_time(const struct sampler *sampler);

/* Valid as long as the sampler. */
const struct sampled_span *sampler_span(const struct sampler *sampler);

/* Starts sampling, unless it starts paused. `sink` has begun, and is borrowed. */
struct error *sampler_start(struct sampler *sampler, struct sink *sink);
/* Ends that pause. For off-CPU time, it first sends the threads that are waiting already. */
struct error *sampler_resume(struct sampler *sampler);
void sampler_end_sampling(struct sampler *sampler);
/* Divides the rate that was asked for. Periods grow to match. */
void sampler_slow_down(struct sampler *sampler, uint32_t divisor);
/* Replaces the frequency of each counter that has one, before that division. 0 restores it. */
void sampler_set_frequencies(struct sampler *sampler, const uint32_t frequencies[MAX_COUNTERS]);

/* Readable when sampler_deliver() has something to do, which is several times a second. */
int sampler_fd(const struct sampler *sampler);
/* Sends what is in order up to `horizon`, or past it if the queue is filling, then a round. */
struct error *sampler_deliver(struct sampler *sampler, uint64_t horizon);
/* Delivers at short intervals until then, whatever the tuning. */
void sampler_hurry(struct sampler *sampler, uint64_t until);
size_t sampler_queued_bytes(const struct sampler *sampler);
/* Ends sampling, and sends all that is left with the final counts. It does not finish the sink. */
struct error *sampler_stop(struct sampler *sampler);
