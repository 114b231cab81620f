/*
 * The records of "perf record --threads", which lie in data.0, data.1 and so on beside the file
 * "data". They are merged by time, so they come as well ordered as each part is.
 */
#pragma once

#include "formats/perf/read/input.h"
#include "formats/perf/read/translator.h"

struct perf_part;

/* A zeroed struct has no parts. */
struct perf_parts {
	const struct perf_translator *translator;
	VECTOR(struct perf_part *) parts;
	struct perf_part *taken; /* whose record was given last */
};

/* `translator` has begun. It and `file` are borrowed. */
struct error *perf_parts_open(struct perf_parts *parts, const struct reader_input *file,
			      const struct perf_translator *translator);
void perf_parts_deinit(struct perf_parts *parts);

/*
 * Gives the earliest record, valid until the next call, and the input that it is from. NULL at the
 * end. Damage ends a part, with a warning.
 */
const struct perf_event_header *perf_parts_next(struct perf_parts *parts,
						const struct perf_input **input);
