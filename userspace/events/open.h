/* A counter as perf_event_open() takes it: whether it opens here, and why not. */
#pragma once

#include "common/error.h"
#include "stream/event.h"

#define MAX_CORE_PMUS 4

/* One way to open a counter. A hybrid CPU has one for each kind of core. */
struct counter_encoding {
	uint32_t type;
	uint64_t config;
	uint64_t config1;
	uint64_t config2;
	const char *cpus; /* a list such as "0-7", or NULL for every CPU */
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
};

/* perf_event_open() with `encoding`, if not NULL, in place of the attr's. Sets errno. */
int open_perf_event(struct perf_event_attr attr, const struct counter_encoding *encoding, int pid,
		    int cpu, int group_fd, unsigned long flags);
/* 0 if the event opens, or else an errno value. It is closed again. */
int try_perf_event(struct perf_event_attr attr, int pid, int cpu);

/*
 * Changes the request's attr until it opens on the calling thread. It gives up kernel mode unless a
 * modifier asked for that, and lowers the precise level as far as `lowest_precision`. Returns 0, or
 * the last errno value.
 */
int counter_relax(struct counter_request *request, bool samples, unsigned int lowest_precision);
/* The same for sampling at the precise level that was asked for. The request stays as it is. */
int counter_probe(const struct counter_request *request);

/* Says in one line why perf_event_open() gave `code` for this counter, and what to do about it. */
struct error *counter_open_error(const struct counter_request *request, int code, bool is_cpu_wide);
