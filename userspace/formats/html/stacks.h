/* The functions and distinct stacks of a flame graph, in the order in which the page draws them. */
#pragma once

#include "profile/view/paths.h"

/* The page knows these numbers. */
enum html_kind {
	HTML_NATIVE = 0,
	HTML_KERNEL = 1,
	HTML_MANAGED = 2,
	HTML_UNKNOWN = 3, /* [truncated], or code in no module */
	HTML_PROCESS = 4,
	HTML_FIRST_RUNTIME = 5, /* then one for each runtime, in the order of their ids */
};

struct html_function {
	const char *name; /* borrowed from a profile */
	uint32_t module;
	enum html_kind kind;
	uint32_t id; /* before sorting */
};

/* A zeroed set is empty. */
struct html_stacks {
	struct intern_table modules;            /* paths */
	VECTOR(struct html_function) functions; /* by name */
	struct path_set stacks;                 /* sorted; the words are indexes into `functions` */
	struct intern_table function_keys;
};

/*
 * Two profiles are matched by function name alone. One profile that spans several programs gets
 * the program's name at the root of each stack. Every stack is there, with its weight in the first
 * column of each view.
 */
struct error *html_stacks_init(struct html_stacks *set, const struct view *const *views,
			       size_t count);
void html_stacks_deinit(struct html_stacks *set);

/* As filter_describe(). In a difference it leaves out the window, which each side's title names. */
void html_describe_filter(const struct profile *profile, bool compares, struct buffer *out);
