/*
 * Puts a walker's frames in their places among a sample's native ones. Each call goes just outside
 * the native frame that holds it: the one that has its anchor, or else the next evaluator.
 */
#pragma once

#include "pipeline/managed/process.h"
#include "stream/event.h"

/* The sample's addresses are then those in `addresses`. */
struct error *merge_frames(struct managed_process *process, const struct managed_stack *managed,
			   struct sample *sample, u64_vector *addresses);
/* Whether the native frames show that a walker should have found some of its own. */
bool has_evaluator(const struct managed_process *process, const struct sample *sample);
