/* Chooses the samples and runtime events that a report is about. */
#pragma once

#include "common/buffer.h"
#include "common/intern.h"
#include "stream/sink.h"

/* `last` is included. */
struct interval {
	uint64_t first;
	uint64_t last;
};

typedef VECTOR(struct interval) interval_vector;
typedef VECTOR(char *) name_vector;

/* Frees the names too. */
void name_vector_deinit(name_vector *names);

/* Adds a copy, unless it is empty. */
struct error *name_vector_add(name_vector *names, const char *text, size_t length);

/* An empty list allows anything, so a zeroed filter keeps all. It owns its lists and names. */
struct filter {
	name_vector comms;      /* the thread's name or the process's */
	name_vector modules;    /* of the sampled function: paths or base names */
	name_vector symbols;    /* the sampled function, with or without its parameter list */
	name_vector cgroups;    /* with all that lies below them */
	name_vector containers; /* the starts of ids */
	name_vector processes;
	name_vector services; /* others are dropped, so that files without these need not be read */
	name_vector labels;   /* each a key and a value, both ending in NUL */
	interval_vector pids;
	interval_vector tids;
	interval_vector cpus;
	interval_vector times;          /* on the stream's clock */
	uint64_t since;                 /* wall time, or 0 */
	uint64_t until;                 /* the first wall time that is left out, or 0 */
	uint32_t max_stack;             /* cuts deeper stacks; 0 for no limit */
	bool drops_other_tasks;         /* in place of hiding them */
	struct intern_table *seen_keys; /* owned; unless NULL, gets the key of every label seen */
};

void filter_deinit(struct filter *filter);
/*
 * Takes KEY=VALUE. A sample must have one of the values given for each key, where an empty value
 * stands for no such label. A built-in key adds to that key's own list.
 */
struct error *filter_add_label(struct filter *filter, const char *text);
/* Takes one name, or several between commas. */
struct error *filter_add_services(struct filter *filter, const char *text);
/*
 * Appends the flags that would make this filter, such as "--comms a,b --cpu 0-3", or nothing if it
 * keeps every sample. The text is printable, and ends in an uncounted NUL even if it is empty.
 */
void filter_describe(const struct filter *filter, struct buffer *out);

enum verdict {
	VERDICT_KEEP,
	VERDICT_IF_NAMED, /* only a late name could make it match `symbols` */
	VERDICT_HIDE,     /* not shown, but part of the total that percentages refer to */
	VERDICT_DROP,     /* outside the time, the CPUs or the services */
};

/* Fails if the stream lacks the clock of a window: with the code ENOTSUP if it has no times. */
struct error *filter_check_stream(const struct filter *filter, const struct stream_info *info);
/* Judges an event from after the namer, and cuts a stack to `max_stack` and a wait to the times. */
enum verdict filter_apply(const struct filter *filter, const struct stream_info *info,
			  struct event *event);
/* Whether it goes by process, thread, cgroup or label, and whether a sample passes on those. */
bool filter_chooses_tasks(const struct filter *filter);
bool filter_allows_task(const struct filter *filter, const struct event *event);
bool filter_allows_module(const struct filter *filter, const char *path);
bool filter_allows_symbol(const struct filter *filter, const char *name);
/*
 * Whether `wanted` is the function's name, that name without its parameters, tier and file, or the
 * raw name of the state machine that it shows.
 */
bool function_name_matches(const char *name, const char *wanted);

/* A stage that passes on what the filter keeps. It borrows the filter. */
struct error *filter_stage_create(const struct filter *filter, struct sink *next,
				  struct sink **out);
