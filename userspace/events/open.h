/* A counter as perf_event_open() takes it: whether it opens here, and why not. */
#pragma once

#include "common/error.h"
#include "events/trace/probe.h"
#include "stream/event.h"

#define MAX_CORE_PMUS 4
#define COUNTER_MODIFIERS "ukhIGHpPSDe"

/* One way to open a counter. A hybrid CPU has one for each kind of core. */
struct counter_encoding {
	uint32_t type;
	uint64_t config;
	uint64_t config1;
	uint64_t config2;
	const char *cpus;       /* a list such as "0-7", or NULL for every CPU */
	uint8_t lost_precision; /* how many levels below the attr's it opens */
};

struct counter_request {
	/*
	 * `attr` has the first encoding, the exclude and precise bits, and a period or frequency
	 * only where the event's own text gave one.
	 */
	struct counter_info info;
	struct counter_encoding encodings[MAX_CORE_PMUS];
	uint32_t encoding_count;
	bool has_privilege_modifier; /* "u" or "k" was written, so it must not change silently */
	bool wants_best_precision;   /* "P": use the highest precise level that opens */

	const char *filter;       /* on a trace event's fields, or NULL */
	uint64_t filtered_period; /* among the hits that pass it; set by a plan */
	/* A probe passes for a tracepoint with a made-up id. */
	enum probe_kind probe;
	const struct probe_place *places;
	uint32_t place_count;
};

/* perf_event_open() with `encoding`, if not NULL, in place of the attr's. Sets errno. */
int open_perf_event(struct perf_event_attr attr, const struct counter_encoding *encoding, int pid,
		    int cpu, int group_fd, unsigned long flags);
/* 0 if the event opens, or else an errno value. It is closed again. */
int try_perf_event(struct perf_event_attr attr, int pid, int cpu);

/*
 * Changes the request's attr until it opens on the calling thread. It gives up kernel mode unless a
 * modifier asked for that, and lowers the precise level as far as `lowest_precision`. Encodings
 * that do not open are dropped. Returns 0 if one is left, or else the last errno value.
 */
int counter_relax(struct counter_request *request, bool samples, unsigned int lowest_precision);
/*
 * After that, for a group: lowers precise levels until its events open together. AMD takes precise
 * ones to a PMU of their own, and a group cannot span two.
 */
void counter_relax_group(struct counter_request *requests, size_t count);
/* The same for sampling at the precise level that was asked for. The request stays as it is. */
int counter_probe(const struct counter_request *request);

/* Sets a probe at one place, in a process or with `pid` -1 in all. It lasts until `fd` is closed.
 */
struct error *probe_open(enum probe_kind kind, const struct probe_place *place, int pid, int *fd);

/* Says in one line why perf_event_open() gave `code` for this counter, and what to do about it. */
struct error *counter_open_error(const struct counter_request *request, int code, bool is_cpu_wide);
