/* The labels of a profile's context, built-in and stored alike. */
#pragma once

#include "profile/build/container.h"
#include "profile/build/profile.h"

/* Room for the value of a built-in label that is not kept as text. */
struct label_storage {
	char text[CONTAINER_ID_LENGTH + 1];
};

/* The text is empty if the context lacks the label. Built-in ids count as text, not as numbers. */
struct label context_label(const struct profile *profile, const struct profile_context *context,
			   const char *key, struct label_storage *storage);

/* The stored labels, given a context's `labels`. */
static inline struct label_set profile_label_set(const struct profile *profile, uint32_t id)
{
	const struct interned *set = &profile->strings.values.items[id];

	return (struct label_set){ set->data, set->size };
}
