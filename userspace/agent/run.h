/*
 * One of the agent's sessions, with its policy. A session's events are fixed, so other events take
 * another run. The two sample side by side for a moment, and one instant divides their samples.
 */
#pragma once

#include "agent/policy.h"
#include "session/session.h"

struct run;

/* Consumes `policy`, which may be NULL. What `options` points at is borrowed. */
struct error *run_create(const struct session_options *options, struct policy *policy,
			 struct run **out);
void run_destroy(struct run *run);
DEFINE_OWNED(run)

/* Starts to sample, and begins `sink`. With none, do not poll until run_connect(). */
struct error *run_start(struct run *run, struct sink *sink);
/* Begins `sink`, which gets the samples from `time` on. */
struct error *run_connect(struct run *run, struct sink *sink, uint64_t time);
/* Delivers the samples before `time`, and finishes the sink. */
struct error *run_finish(struct run *run, uint64_t time);

/*
 * Consumes a policy that needs no further events. The stream must have reached the time of the last
 * such call.
 */
struct error *run_change_policy(struct run *run, struct policy *policy);
const struct policy *run_policy(const struct run *run);
struct session *run_session(struct run *run);
