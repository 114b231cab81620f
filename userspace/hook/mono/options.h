/* The hook's options: a comma-separated list after "--profile=mixprof:" or in MIXPROF_MONO. */
#pragma once

#include <limits.h>

#include "common/macros.h"

struct options {
	char folder[PATH_MAX];      /* folder=PATH */
	uint64_t slack;             /* slack=BYTES: how much stale data each file may hold */
	uint64_t allocation_period; /* alloc=BYTES; with 0, allocations can never be sampled */
	bool wants_lines;           /* lines */
	bool tidies;                /* tidy: remove the files of processes that have ended */
};

/* `description` is what followed "--profile=", or NULL. The environment overrides it. */
void options_init(struct options *options, const char *description);
