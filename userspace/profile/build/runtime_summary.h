/* What managed runtimes did during a profile. A zeroed summary has seen nothing. */
#pragma once

#include "common/error.h"
#include "common/intern.h"
#include "stream/event.h"

/* Later pauses count in every figure but the percentiles. */
#define MAX_KEPT_PAUSES (1024 * 1024)
#define MAX_RUNTIME_COUNTERS 4096
#define GC_GENERATIONS 3

struct gc_pause {
	uint64_t end_time;
	uint64_t duration;
	int pid;
	uint32_t generation;
};

/* One of a runtime's own counters. */
struct runtime_counter {
	uint32_t flags; /* as the runtime describes it */
	uint64_t value; /* the last, of whichever process */
};

struct runtime_summary {
	uint64_t events;
	uint64_t counts[RUNTIME_EVENT_KIND_COUNT];
	uint64_t durations[RUNTIME_EVENT_KIND_COUNT];
	uint64_t generations[GC_GENERATIONS]; /* pauses, by the oldest generation collected */
	uint64_t longest_pause;
	VECTOR(struct gc_pause) pauses;
	uint64_t compiled_bytes;
	/* Of the process whose heap grew largest. */
	int heap_pid;
	uint64_t peak_heap_size;
	uint64_t last_heap_size;
	struct intern_table counter_names;
	VECTOR(struct runtime_counter) counters; /* for each of those */
};

void runtime_summary_deinit(struct runtime_summary *summary);
/* `time` is when the event ended, on the profile's clock. */
struct error *runtime_summary_add(struct runtime_summary *summary, int pid, uint64_t time,
				  const struct runtime_event *event);
/* By nearest rank, except that the median of an even count is the mean of the middle two. */
struct error *runtime_summary_percentiles(const struct runtime_summary *summary, uint64_t *median,
					  uint64_t *p99);
/* Such as "assembly_load". */
const char *runtime_event_kind_name(enum runtime_event_kind kind);
