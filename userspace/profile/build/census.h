/*
 * Finds out why a filter keeps no sample: which of its flags match nothing, and what there is to
 * choose instead. It stops counting at the first sample that the filter keeps.
 */
#pragma once

#include "common/log.h"
#include "profile/build/tables.h"

struct census;

/* It borrows the filter. */
struct error *census_create(const struct filter *filter, struct census **out);
void census_destroy(struct census *census);
DEFINE_OWNED(census)

/* A stage that comes after the namer, and passes every event on to `next`. The census owns it. */
struct sink *census_stage(struct census *census, struct sink *next);
/* In place of the stage, for a filter whose modules and symbols choose among all frames. */
struct error *census_count_frames(struct census *census, const struct profile *profile);
/* Warns if there were samples and none was kept. `title` names the input. */
struct error *census_explain(const struct census *census, const char *title,
			     const struct logger *logger);
