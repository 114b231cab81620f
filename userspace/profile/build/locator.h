/* Turns a sample's sites into a profile's locations, adding those that are new. */
#pragma once

#include "profile/build/tables.h"
#include "symbolizer/symbolizer.h"

struct locator;

/* Adds PROFILE_TRUNCATED to `profile`, which must be empty but for the empty string. */
struct error *locator_create(struct profile *profile, struct locator **out);
void locator_destroy(struct locator *locator);

/* Forgets the ids of the last stream's symbolizer. The new one may be NULL. */
void locator_use_symbolizer(struct locator *locator, struct symbolizer *symbolizer);
/* The stack holds until the next call. */
struct error *locator_locate(struct locator *locator, const struct sample *sample,
			     struct profile_stack *out);
struct error *locator_apply_late_name(struct locator *locator, const struct site *site);
