#include "profile/view/time_step.h"

#include <inttypes.h>

#include "common/clock.h"

void time_step_describe(const struct profile *profile, const struct profile_context *context,
			struct buffer *out)
{
	uint64_t start = time_step_start(profile, context);
	uint64_t wall_time = start + profile->clock_offset;
	bool needs_nanoseconds = profile->options.time_step % 1000;
	time_t seconds = wall_time / SECOND;
	struct tm local;
	char clock[32];

	buffer_printf(out, "%" PRIu64 ".%0*" PRIu64, (uint64_t)(start / SECOND),
		      needs_nanoseconds ? 9 : 6,
		      (uint64_t)(start % SECOND / (needs_nanoseconds ? 1 : 1000)));
	if (profile->has_wall_time && localtime_r(&seconds, &local) &&
	    strftime(clock, sizeof(clock), "%FT%T", &local))
		buffer_printf(out, " (%s.%03u)", clock,
			      (unsigned)(wall_time % SECOND / MILLISECOND));
}
