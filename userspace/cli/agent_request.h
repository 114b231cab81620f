/* The settings of `mixprof agent`, which its flags fill. */
#pragma once

#include "agent/agent.h"
#include "cli/sampling.h"

struct agent_request {
	struct sampling sampling;
	struct agent_options options;
	VECTOR(const char *) attach_limit;
	VECTOR(const char *) labels; /* their rules depend on --push-format */
	struct buffer push_headers;
};
