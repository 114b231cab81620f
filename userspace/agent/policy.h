/* A configuration joined to the flags: the events of a session, and who gets them how often. */
#pragma once

#include "agent/config.h"
#include "pipeline/services/chooser.h"
#include "sampler/options.h"

struct policy {
	struct service_policy base;
	struct config config;       /* its defaults have the flags' events if the file gives none */
	config_event_vector events; /* of the session, in the order of its counters */
	struct buffer event_text;   /* the same for sampler_options, without off-CPU time */
};

/* `flags` must name its events. Errors start with "PATH:LINE: " where a line is at fault. */
struct error *policy_read(const char *path, const struct sampler_options *flags,
			  struct policy **out);
void policy_destroy(struct policy *policy);
DEFINE_OWNED(policy)

/* The first of its events that the other lacks, or NULL. */
const struct config_event *policy_extra_event(const struct policy *policy,
					      const struct policy *other);
/* Has it serve the session of another, which must have all of its events. */
struct error *policy_take_events(struct policy *policy, const struct policy *other);
/* Sets the events of a session for it. The options then point into the policy. */
void policy_configure(const struct policy *policy, struct sampler_options *options);
/* Works out the rates, given the session's counters. */
void policy_set_rates(struct policy *policy, const struct counter_info *counters, uint32_t count);
