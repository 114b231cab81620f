/* The stacks of one column as sequences of names, with those that read the same merged. */
#pragma once

#include "profile/view/view.h"

struct path {
	const uint32_t *names; /* the profile's strings, root first */
	uint32_t length;
	uint32_t stack; /* one of the profile's stacks that reads so */
	uint64_t weight;
};

/* A zeroed set is empty. */
struct path_set {
	VECTOR(struct path) paths;
	struct intern_table keys;
};

/* `with_thread_names` puts the thread's name before the root. */
struct error *path_set_init(struct path_set *set, const struct view *view,
			    const struct column *column, bool with_thread_names);
void path_set_deinit(struct path_set *set);
