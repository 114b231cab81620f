/* The time of a context, in a profile that has a `time_step`. */
#pragma once

#include "profile/build/tables.h"

/* On the clock that --time takes. */
static inline uint64_t time_step_start(const struct profile *profile,
				       const struct profile_context *context)
{
	return context->time_step * profile->options.time_step;
}

/* Appends the start as --time takes it, and then as --since does if the wall time is known. */
void time_step_describe(const struct profile *profile, const struct profile_context *context,
			struct buffer *out);
