/* Reads only mixprof's own entries from a perf.data. */
#pragma once

#include "formats/perf/extension.h"
#include "formats/perf/read/header.h"

typedef struct error *entry_visitor(void *context, enum entry_kind kind, struct cursor *fields);

/* Visits the entries of one record, if it is ours. Sets `is_damaged` if some cannot be read. */
struct error *perf_entries_of_record(const struct reader_input *file,
				     const struct perf_event_header *record, entry_visitor *visit,
				     void *context, bool *is_damaged);
/* Visits those of the whole file, up to any damage, which goes to `logger`. */
struct error *perf_entries_of_file(const struct reader_input *file,
				   const struct perf_header *header, const struct logger *logger,
				   entry_visitor *visit, void *context);
