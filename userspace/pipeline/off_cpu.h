/*
 * The stage that turns "blocked here" and "runs again" into a sample whose period is the time
 * between them. A thread that stays blocked gives a sample every few seconds, and one at the end.
 * A wait on a futex is also a sample of locks, if the stream has those.
 * Its frames are still on its stack all that while, so their names are as they were.
 */
#pragma once

#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

struct error *off_cpu_stage_create(struct symbolizer *symbolizer, struct sink *next,
				   struct sink **out);
