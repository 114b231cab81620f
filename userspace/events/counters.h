/* Turns perf's event syntax into attributes for perf_event_open(). */
#pragma once

#include "common/error.h"
#include "common/intern.h"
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

/* A zeroed list is empty. The members of a group follow their leader. */
struct counter_list {
	VECTOR(struct counter_request) requests;
	struct intern_table strings;
	const char *pmu_folder; /* where the kernel describes its PMUs; NULL for sysfs */
};

void counter_list_deinit(struct counter_list *list);
/*
 * Appends the events of one -e argument, or none of them if it fails. The error for a typo
 * suggests a name.
 */
struct error *counter_list_parse(struct counter_list *list, const char *text);

/*
 * Opens the counter for sampling on the calling thread and closes it again. Gives 0 or an errno
 * value. Unless the request says otherwise, being allowed to sample user mode is enough.
 */
int counter_probe(const struct counter_request *request);

/* Says in one line why perf_event_open() gave `code` for this counter, and what to do about it. */
struct error *counter_open_error(const struct counter_request *request, int code, bool is_cpu_wide);
