/* Where a reader meets the frames that the runtime's own perf map or jitdump has named. */
#pragma once

#include "pipeline/managed/process.h"
#include "stream/event.h"

/* Whether some frame of the sample shows that the runtime announces its functions itself. */
bool has_announced_frames(const struct managed_process *process, const struct event *event);
bool has_generated_frames(const struct managed_process *process, const struct event *event);
/* Takes those that repeat the walker's out of a merged sample, whose addresses `merged` holds. */
void drop_repeated_frames(const struct managed_process *process, struct event *event,
			  u64_vector *merged);
