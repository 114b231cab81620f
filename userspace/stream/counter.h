/* What is sampled, in which unit, and the ratios between counters that perf stat would give. */
#pragma once

#include <linux/perf_event.h>

#include "common/macros.h"

#define MAX_COUNTERS 64

/* What makes a counter's samples. Recordings store these numbers. */
enum counter_kind {
	COUNTER_PERF_EVENT = 0, /* the event in `attr`, while a thread runs */
	COUNTER_OFF_CPU = 1,    /* a thread was blocked */
	COUNTER_WALL_CLOCK = 2, /* time passed, whether a thread ran or not */
	COUNTER_ALLOCATION = 3,
	COUNTER_LOCK = 4,
	COUNTER_EXCEPTION = 5,
	COUNTER_UNKNOWN, /* in a later version's recording */
};

/* What a sample's period counts. Recordings store these numbers. */
enum counter_unit {
	UNIT_OCCURRENCES = 0,
	UNIT_CYCLES = 1,
	UNIT_NANOSECONDS = 2,
	UNIT_BYTES = 3,
	UNIT_COUNT,
};

/* The part that a perf event can play in a ratio. */
enum counter_role {
	ROLE_OTHER,
	ROLE_CYCLES,
	ROLE_INSTRUCTIONS,
	ROLE_CACHE_REFERENCES,
	ROLE_CACHE_MISSES,
	ROLE_BRANCHES,
	ROLE_BRANCH_MISSES,
	ROLE_OTHER_MISSES,
	ROLE_DUMMY,
};

/* One of the things being sampled: what perf calls an event. Its source sets every field. */
struct counter_info {
	const char *name;            /* as perf spells it: "cycles:u" */
	struct perf_event_attr attr; /* may be zeros, except for a perf event */
	uint32_t leader; /* the index of its group's leader; its own if it has no group */
	bool is_read;    /* it belongs to a group whose leader samples for all (":S") */
	enum counter_kind kind;
	enum counter_unit unit;
	enum counter_role role;
	bool is_summed; /* it is from a file of sums, such as pprof, so its samples have no times */
	/* Such a file may lack these. Without counts, each unit of weight is taken for a sample. */
	bool lacks_sample_counts;
	bool lacks_unit;
	/* For a tracepoint or a probe: tracefs's folder for it, and its format. Else NULL. */
	const char *trace_system;
	const char *trace_format;
};

/* The labels that samples of allocations, locks and exceptions have. */
#define TYPE_LABEL "type"
#define LOCK_LABEL "lock"

/* Whether the program's own calls make the samples, which is so for those three kinds. */
static inline bool counter_kind_is_call(enum counter_kind kind)
{
	return kind >= COUNTER_ALLOCATION && kind <= COUNTER_EXCEPTION;
}

#define MAX_COUNTERS_OF_KIND 2

/*
 * Describes the counters of one of those kinds, for the place `index` on, and returns how many.
 * Allocations are a group of two: bytes, then objects.
 */
size_t counters_of_kind(enum counter_kind kind, uint32_t index, struct counter_info *out);
/* The index of the first counter of the kind, or else `count`. */
uint32_t counter_find(const struct counter_info *counters, uint32_t count, enum counter_kind kind);
/*
 * The objects that a sample of one of `size` bytes stands for, if it stands for `bytes`. The time
 * decides which way to round, so that sums have no bias.
 */
uint64_t allocation_objects(uint64_t bytes, uint64_t size, uint64_t time);

/* Sets the unit and the role of a perf event from its attr and its name. */
void counter_classify(struct counter_info *counter);

const char *counter_kind_name(enum counter_kind kind);
/* "occurrences", "cycles", "nanoseconds" or "bytes". */
const char *counter_unit_name(enum counter_unit unit);
/* For formats that know only "nanoseconds" and "bytes", and call any other unit `otherwise`. */
const char *counter_unit_name_or(enum counter_unit unit, const char *otherwise);

/* scale * value[numerator] / value[denominator] */
struct ratio {
	const char *key;   /* "ipc", "mpki" or "miss_percent" */
	const char *label; /* to follow the number: "% of branches" */
	uint32_t numerator;
	uint32_t denominator;
	double scale;
	bool is_per_instruction; /* IPC or MPKI, which reports also give for each function */
};

#define MAX_RATIOS (2 * MAX_COUNTERS)

/* Lists the ratios that counters with these roles allow, and returns how many. */
size_t counter_ratios(const enum counter_role *roles, size_t count, struct ratio out[MAX_RATIOS]);

/* Negative if the denominator is 0. */
static inline double ratio_value(const struct ratio *ratio, uint64_t numerator,
				 uint64_t denominator)
{
	return denominator ? ratio->scale * (double)numerator / (double)denominator : -1;
}
