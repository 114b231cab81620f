/* Splits a view's samples by a key of their context, such as the series that a server files them
 * in. */
#pragma once

#include "profile/view/view.h"

/* A zeroed struct is empty. */
struct partition {
	struct entry_groups all; /* by stack and context, with those of one key together */
	struct intern_table keys;
	u32_vector key_ids; /* for each of the profile's contexts */
};

/* `append_key` puts the labels that make a context's key in an empty set. */
struct error *partition_init(struct partition *partition, const struct view *view,
			     void (*append_key)(const void *argument,
						const struct profile_context *context,
						struct buffer *key),
			     const void *argument);
void partition_deinit(struct partition *partition);

struct label_set partition_key(const struct partition *partition, const struct entry_group *group);
/* The first group after `group` that has another key, or else `end`. */
const struct entry_group *partition_next(const struct partition *partition,
					 const struct entry_group *group,
					 const struct entry_group *end);
