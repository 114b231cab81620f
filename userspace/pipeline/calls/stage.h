/*
 * The stage that finishes the samples of allocations, waits for locks and throws. It labels them,
 * and takes the machinery off their stacks, so that each leaf is the code that asked. It drops the
 * futex waits that are not for a lock, and the calls that only carry out another that is reported.
 * It comes after the namer.
 */
#pragma once

#include "stream/sink.h"
#include "symbolizer/symbolizer.h"
#include "target/target.h"

/* `targets` is borrowed. It is NULL in a replay, in which this stage only shortens stacks. */
struct error *calls_stage_create(struct targets *targets, struct symbolizer *symbolizer,
				 struct sink *next, struct sink **out);
