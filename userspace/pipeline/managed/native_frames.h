/* Merges the frames of a reader that `describes_native_frames`. */
#pragma once

#include "pipeline/managed/process.h"
#include "stream/event.h"

/*
 * Each of the walker's frames takes the place of the native frame whose frame pointer is its
 * anchor. The sample's addresses are then those in `addresses`.
 */
struct error *replace_native_frames(struct managed_process *process,
				    const struct managed_stack *managed, struct sample *sample,
				    u64_vector *addresses);
