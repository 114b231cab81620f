/* What a profile holds, and how to read it. profile.h fills it. */
#pragma once

#include "profile/build/filter.h"
#include "profile/build/paused_samples.h"
#include "profile/build/runtime_summary.h"
#include "profile/build/timeline.h"
#include "profile/build/waits.h"
#include "profile/quality/quality.h"

/* What to tell apart, beyond functions, events and thread names. Each costs memory. */
enum profile_detail {
	DETAIL_PROCESS = 1 << 0,
	DETAIL_THREAD = 1 << 1,
	DETAIL_CPU = 1 << 2,
	DETAIL_CGROUP = 1 << 3,
	DETAIL_TIERS = 1 << 4,   /* "Name [Tier1]" */
	DETAIL_LINES = 1 << 5,   /* offsets and, given a symbolizer, source lines */
	DETAIL_INLINES = 1 << 6, /* given a symbolizer, inlined calls become frames */
	DETAIL_LABELS = 1 << 7,
	DETAIL_RAW_FRAMES = 1 << 8, /* the stream is not folded, and a MoveNext keeps its name */
	DETAIL_ORIGINS = 1 << 9,    /* what profile/origin needs, given processes and labels too */
};

struct profile_options {
	uint32_t detail;
	const struct filter *filter; /* borrowed, or NULL */
	uint32_t max_time_buckets;   /* at least 2, or 0 to keep no slices */
	uint64_t time_step;          /* tells contexts apart by time, in steps this long; or 0 */
};

/* A string is an id for profile_string(). 0 is the empty string, and stands for unknown. */

struct profile_module {
	uint32_t path;
	enum module_kind kind;
	struct build_id build_id;
	uint64_t bias;           /* address minus offset, where it was first seen */
	enum runtime_id runtime; /* the one that the file implements */
};

struct profile_function {
	uint32_t name; /* "module+0xOFFSET" if unnamed; a hidden kernel is one "[kernel]" */
	uint32_t module;
	uint32_t is_named;
	uint32_t runtime; /* of enum runtime_id */
	uint32_t file;    /* of a script's function, with DETAIL_ORIGINS */
};

/* A late name changes `function`, so distinct locations and stacks may come to read the same. */
struct profile_location {
	uint64_t offset; /* in the module with DETAIL_LINES or DETAIL_INLINES, else 0 */
	uint32_t function;
	uint32_t file;
	uint32_t line;
	uint32_t inlined_into; /* the next location of the stack, or 0 if this is a real frame */
};

/* The module, function and location that every cut stack ends in. */
#define PROFILE_TRUNCATED 0

/* Who was running, and the labels. What the detail leaves out is -1 or the empty string. */
struct profile_context {
	uint32_t thread_name;
	uint32_t process_name;
	uint32_t cgroup;
	uint32_t labels; /* a string that holds a label set; see profile/view/labels.h */
	int pid;
	int tid;
	int cpu;
	/* Its number. Contexts are interned as bytes, so they must have no padding. */
	uint64_t time_step __attribute__((packed, aligned(4)));
};

struct profile_event {
	struct counter_info info; /* `leader` is an index into the profile's events */
	struct amount shown;
	struct amount hidden; /* see VERDICT_HIDE */
};

/* The samples of one event with one stack and one context. A filter may have hidden them all. */
struct profile_entry {
	uint32_t stack;
	uint32_t context;
	uint32_t event;
	struct amount amount;
};

/* Locations, leaf first. There is at least one. */
struct profile_stack {
	const uint32_t *locations;
	size_t depth;
};

/* For reading only. Times are wall time if `has_wall_time`, and otherwise the stream's. */
struct profile {
	struct profile_options options;
	struct intern_table strings;
	struct intern_table stacks;
	struct intern_table contexts;
	struct intern_table functions;
	VECTOR(struct profile_module) modules;
	VECTOR(struct profile_location) locations;
	VECTOR(struct profile_event) events; /* at most MAX_COUNTERS */
	VECTOR(struct profile_entry) entries;
	struct timeline timeline;

	uint64_t first_time; /* of the samples shown, or 0 */
	uint64_t last_time;
	bool has_wall_time;
	uint64_t clock_offset;   /* the profile's clock less the first stream's */
	bool has_several_clocks; /* another stream has another offset */
	uint32_t stream_count;
	uint32_t hostname; /* strings: the host or "3 hosts", then two from the first stream */
	uint32_t machine;
	uint32_t command_line;
	struct quality quality; /* of the samples shown */
	struct runtime_summary runtime;
	struct waits waits; /* these two with DETAIL_ORIGINS */
	struct paused_samples paused;
};

static inline const char *profile_string(const struct profile *profile, uint32_t id)
{
	return intern_get(&profile->strings, id);
}

static inline struct profile_stack profile_stack(const struct profile *profile, uint32_t id)
{
	const struct interned *stack = &profile->stacks.values.items[id];

	return (struct profile_stack){ stack->data, stack->size / sizeof(uint32_t) };
}

static inline const struct profile_context *profile_context(const struct profile *profile,
							    uint32_t id)
{
	return intern_get(&profile->contexts, id);
}

static inline const struct profile_function *profile_function(const struct profile *profile,
							      uint32_t id)
{
	return intern_get(&profile->functions, id);
}

static inline const struct profile_function *profile_function_at(const struct profile *profile,
								 uint32_t location)
{
	return profile_function(profile, profile->locations.items[location].function);
}
