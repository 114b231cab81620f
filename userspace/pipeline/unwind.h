/*
 * The stage that appends the frames in each sample's `copy` to its addresses, up to `max_stack`
 * user frames in all. It sets the truncation and SAMPLE_GUESSED, and adds their positions. A sample
 * that arrives with TRUNCATION_OVERLOAD keeps that cause if its copy runs out. A lone user address
 * with SAMPLE_EXACT_ADDRESS replaces the copy's first frame.
 */
#pragma once

#include "stream/sink.h"
#include "unwind/unwinder.h"

/* Its begin() tells the unwinder the architecture. */
struct error *unwinder_stage_create(struct unwinder *unwinder, uint32_t max_stack,
				    struct sink *next, struct sink **out);
