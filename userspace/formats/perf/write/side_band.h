/*
 * Writes the task and mapping records that a sample needs before it. It tracks what a reader of the
 * records so far believes, and corrects that only where a sample would be misread. Forgetting is
 * always safe: a forgotten process is announced afresh, with an empty address space.
 */
#pragma once

#include "formats/perf/cache/catalog.h"

/* Zero it, then set the first two fields. */
struct side_band {
	struct record_buffer *records;
	struct catalog *catalog;

	/*
	 * Of the last round. What all processes share is dated back to then, since another shard
	 * may yet bring an earlier sample that needs it.
	 */
	uint64_t round_time;
	struct hash_map processes;
	struct hash_map kernel_mappings; /* by mapping id */
	struct hash_map kernel_programs; /* a name by address */
	struct hash_map cgroups;
	struct id_memo sites; /* nonzero once the site's symbol has been written */
};

/* Forgets everything, which leaves it ready for use. */
void side_band_deinit(struct side_band *side_band);

struct error *side_band_prepare(struct side_band *side_band, const struct event *event);
void side_band_exit(struct side_band *side_band, const struct event *exit);
/* Forgets processes that have exited or long been idle. */
void side_band_sweep(struct side_band *side_band, uint64_t now);

/* Ends a record of one of the kernel's types with its sample id. */
void side_band_end_record(struct record_buffer *records, const struct event *event,
			  uint32_t counter, uint32_t module);
