/*
 * Folded stacks do not say whether their first frames are threads, and their reader cannot always
 * tell. Other runs of the same program can.
 */
#pragma once

#include "profile/build/tables.h"

/* Adds the names of the profile's threads, bar those that also name a function at a root. */
struct error *thread_roots_learn(const struct profile *profile, struct intern_table *names);
/*
 * If one of `names` is the root of a folded stack with no thread, makes the root of each such stack
 * its thread. The profile takes no further stream after that.
 */
struct error *thread_roots_apply(struct profile *profile, const struct intern_table *names);
