/* Which events of a profile to show, and what a sample weighs. Exporters read through a view. */
#pragma once

#include "profile/build/profile.h"

enum time_view {
	VIEW_ALL_EVENTS,
	VIEW_ON_CPU,
	VIEW_OFF_CPU,
	VIEW_WALL, /* one column: the first on-CPU event as time, plus the time off it */
};

/* The user's corrections to the rules of profile/origin, as patterns. */
struct own_code {
	name_vector included;
	name_vector excluded;
};

struct view_options {
	const char *events; /* names between commas, or NULL for all */
	enum time_view time;
	bool counts_samples; /* rather than their periods */
	bool is_relative;    /* percentages leave out the samples that the filter hid */
	bool has_full_paths; /* of source files */
	struct own_code own_code;
};

/* One event, or several that add up: the halves of a hybrid CPU, or on-CPU and off-CPU time. */
struct column {
	char name[128];
	uint64_t events;                   /* a bit for each of the profile's */
	const struct profile_event *first; /* the first of `events` */
	enum counter_kind kind;
	enum counter_unit unit;
	struct amount amount;
	uint64_t weight; /* the amount's samples or its period */
	uint64_t whole;  /* the weight that is 100% */
};

/* It borrows the profile, and holds until that next changes. */
struct view {
	const struct profile *profile;
	bool counts_samples;
	bool has_full_paths;
	struct own_code own_code; /* borrowed from the options */
	/* Formats with one weight use the first. A profile with no events gets an empty one. */
	struct column columns[MAX_COUNTERS];
	size_t column_count;             /* at least 1 */
	struct ratio ratios[MAX_RATIOS]; /* between the columns' periods */
	size_t ratio_count;
};

/* Events without samples get no column, unless none has any or they are asked for by name. */
struct error *view_init(struct view *view, const struct profile *profile,
			const struct view_options *options);
/* Sets a bit for each of the counters that the names between commas stand for. */
struct error *select_counters(const char *names, const struct counter_info *counters, size_t count,
			      uint64_t *selected);

/* A bit for each of the profile's events that is of this kind. */
uint64_t events_of_kind(const struct profile *profile, enum counter_kind kind);

/* The first column of this kind, or NULL. */
const struct column *view_find_column(const struct view *view, enum counter_kind kind);

/* An amount of one event in the column's unit, or zero if the column lacks that event. */
struct amount view_amount(const struct view *view, const struct column *column, uint32_t event,
			  struct amount amount);

/* The function of a stack's location, counting from the leaf. */
static inline uint32_t profile_stack_function(const struct profile *profile,
					      struct profile_stack stack, size_t index)
{
	return profile->locations.items[stack.locations[index]].function;
}

/* A function with its ids looked up. */
struct function_text {
	const char *name;
	const char *module; /* its path */
	enum module_kind kind;
	enum runtime_id runtime;
};

static inline struct function_text profile_function_text(const struct profile *profile, uint32_t id)
{
	const struct profile_function *function = profile_function(profile, id);
	const struct profile_module *module = &profile->modules.items[function->module];

	return (struct function_text){ profile_string(profile, function->name),
				       profile_string(profile, module->path), module->kind,
				       function->runtime };
}

/* Its runtime's name, or else "native", "kernel", "managed" or, for [truncated], nothing. */
const char *function_language(struct function_text function);

/* Entries that share a context, and perhaps a stack. */
struct entry_group {
	const struct profile_entry *const *entries;
	size_t count;
	uint64_t weight; /* in the first of the columns */
};

/* A zeroed struct is empty. */
struct entry_groups {
	VECTOR(const struct profile_entry *) entries;
	VECTOR(struct entry_group) groups;
};

/* Groups the entries that have samples in any of the columns, in order of context and stack. */
struct error *entry_groups_init(struct entry_groups *groups, const struct view *view,
				const struct column *columns, size_t column_count, bool by_stack);
void entry_groups_deinit(struct entry_groups *groups);

static inline uint64_t view_weigh(const struct view *view, struct amount amount)
{
	return view->counts_samples ? amount.samples : amount.period;
}

static inline uint64_t view_entry_weight(const struct view *view, const struct column *column,
					 const struct profile_entry *entry)
{
	return view_weigh(view, view_amount(view, column, entry->event, entry->amount));
}

/* Whether a format with one weight leaves an event out. Objects only go with allocated bytes. */
static inline bool view_has_other_events(const struct view *view)
{
	return view->column_count >
	       1U + (view->column_count > 1 && view->columns[0].kind == COUNTER_ALLOCATION &&
		     view->columns[1].kind == COUNTER_ALLOCATION);
}

static inline double column_percent(const struct column *column, uint64_t weight)
{
	return column->whole ? 100 * (double)weight / (double)column->whole : 0;
}

/* Whether the ratio's counters were read together, so that it holds for each function. */
bool view_ratio_is_per_function(const struct view *view, const struct ratio *ratio);
