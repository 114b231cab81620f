/*
 * The stage that turns a thread's steps off a CPU and back into samples of the time between: one
 * for being blocked, and one for each reason why it then could not run. A wait that goes on gives a
 * piece every few seconds, wherever a later sink starts a new window, and at the end.
 * A wait on a futex is also a sample of locks, if the stream has those.
 * Its frames are still on its stack all that while, so their names are as they were.
 */
#pragma once

#include "sampler/options.h"
#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

/* Waits are cut to `span`, which is borrowed. */
struct error *off_cpu_stage_create(struct symbolizer *symbolizer, const struct sampled_span *span,
				   struct sink *next, struct sink **out);
