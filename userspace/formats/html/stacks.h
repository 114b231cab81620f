/* The functions and distinct stacks of a flame graph, in the order in which the page draws them. */
#pragma once

#include "profile/build/profile.h"

#define HTML_MAX_SIDES 2

/* The page knows these numbers. */
enum html_kind {
	HTML_NATIVE = 0,
	HTML_KERNEL = 1,
	HTML_MANAGED = 2,
	HTML_UNKNOWN = 3, /* [truncated], or code in no module */
	HTML_PROCESS = 4,
};

struct html_function {
	const char *name; /* borrowed from a profile */
	uint32_t module;
	enum html_kind kind;
	uint32_t id; /* before sorting */
};

struct html_stack {
	const uint32_t *functions; /* root first */
	uint32_t depth;
	uint32_t id; /* before sorting */
};

/* A zeroed set is empty. */
struct html_stacks {
	struct intern_table modules;            /* paths */
	VECTOR(struct html_function) functions; /* by name */
	VECTOR(struct html_stack) stacks;       /* as in a dictionary */
	uint32_t *entry_stacks[HTML_MAX_SIDES]; /* for each entry of each profile */
	struct intern_table function_keys;
	struct intern_table stack_keys;
};

/*
 * Two profiles are matched by function name alone. One profile that spans several programs gets
 * the program's name at the root of each stack.
 */
struct error *html_stacks_init(struct html_stacks *set, const struct profile *const *profiles,
			       size_t count);
void html_stacks_deinit(struct html_stacks *set);
