/* The event names that mean the same on every machine. */
#pragma once

#include "stream/counter.h"

struct generic_event {
	const char *name;
	const char *alias;     /* perf's other spelling, or NULL */
	const char *mono_name; /* the Mono log profiler's, or NULL */
	uint32_t type;
	uint64_t config;
	const char *description;
};

extern const struct generic_event generic_events[];
extern const size_t generic_event_count;

/* By any of its spellings, in either case. NULL if there is none. */
const struct generic_event *generic_event_find(const char *name);

/* What a program does, as against what the kernel or the CPU counts. */
struct call_event {
	const char *name;
	enum counter_kind kind;
	const char *description;
};

extern const struct call_event call_events[];
extern const size_t call_event_count;

/* NULL if there is none. */
const struct call_event *call_event_find(const char *name);

struct cache_event {
	char name[32];
	char description[64];
	uint64_t config; /* for PERF_TYPE_HW_CACHE */
};

/* Steps through the cache events that perf lists. Start `position` at 0. */
bool cache_event_next(unsigned *position, struct cache_event *event);
/* Reads a name such as "LLC-load-misses" or "l1d-miss". */
bool cache_event_parse(const char *name, uint64_t *config);
