/* Turns the kernel's records in a perf.data, taken in time order, into the stream's events. */
#pragma once

#include "events/record.h"
#include "formats/perf/read/header.h"
#include "formats/perf/read/names.h"

/* Zero it, then set the first three fields and the decoder's. */
struct perf_translator {
	const struct perf_header *header;
	struct sink *sink;
	struct perf_names *names; /* NULL unless mixprof wrote the file */

	struct perf_record_decoder decoder;
	struct hash_map totals; /* each counter's last running total */
	uint64_t group_periods[MAX_COUNTERS];
	uint64_t now;
	uint64_t next_round;
	uint64_t lost_as_reported;
	uint64_t lost_in_total;
};

void perf_translator_deinit(struct perf_translator *translator);

/* The time of a record, or 0 if it has none. */
uint64_t perf_translator_time(const struct perf_translator *translator,
			      const struct perf_event_header *record);
/* Sets `damage`, which the caller then owns, if the record cannot be used. */
struct error *perf_translate(struct perf_translator *translator,
			     const struct perf_event_header *record, struct error **damage);
struct error *perf_translator_finish(struct perf_translator *translator);
