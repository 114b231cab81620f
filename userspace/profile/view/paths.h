/*
 * Stacks as an output shows them: sequences of words, root first, with those that read the same
 * merged. A word is a number that the caller chooses for a function or a context.
 */
#pragma once

#include "profile/view/view.h"

#define MAX_SIDES 2 /* the profiles in one set: a difference has two */

struct path {
	const uint32_t *words;
	uint32_t length;
	uint32_t id;    /* its index before sorting */
	uint32_t stack; /* a stack that reads so, in the first profile that had one */
	uint64_t weights[MAX_SIDES];
};

/* A zeroed set is empty. */
struct path_set {
	VECTOR(struct path) paths;
	u32_vector entry_paths[MAX_SIDES]; /* a path's index for each entry, or NO_PATH */
	struct intern_table keys;
};

#define NO_PATH UINT32_MAX

struct path_words {
	u32_vector functions; /* for each of the profile's */
	u32_vector contexts;  /* for each of the profile's, to put before the root; or empty */
	const bool *left_out; /* for each entry, whether it is to weigh nothing; or NULL */
};

/* Adds the entries that have weight in the column, or all entries if it is NULL. */
struct error *path_set_add(struct path_set *set, size_t side, const struct view *view,
			   const struct column *column, const struct path_words *words);
/* Sorts as in a dictionary: by the words' strings in `texts`, or by their numbers if it is NULL. */
struct error *path_set_sort(struct path_set *set, const struct intern_table *texts);
void path_set_deinit(struct path_set *set);
void path_words_deinit(struct path_words *words);
