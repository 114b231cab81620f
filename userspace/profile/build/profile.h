/*
 * Samples, summed by stack. Memory follows the distinct stacks, not the samples.
 *
 * A profile is a sink that comes after the namer. It takes any number of streams, one after the
 * other, and merges them by name. Its tables may be read between any two events, so a live stream
 * works too. Names are as the target gave them: escape them on the way out.
 */
#pragma once

#include "profile/build/tables.h"
#include "symbolizer/symbolizer.h"

struct error *profile_create(const struct profile_options *options, struct profile **out);
void profile_destroy(struct profile *profile);
DEFINE_OWNED(profile)

/* The profile owns its sink, which is also a stage: set `next` to pass every event on. */
struct sink *profile_sink(struct profile *profile);
/* Where the coming stream's source lines are found. It is forgotten when the stream finishes. */
void profile_use_symbolizer(struct profile *profile, struct symbolizer *symbolizer);
