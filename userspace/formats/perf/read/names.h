/* Gives the symbolizer the modules and symbols that a mixprof recording carries. */
#pragma once

#include "common/hash_map.h"
#include "formats/perf/extension.h"
#include "stream/sink.h"
#include "symbolizer/symbolizer.h"

/* Zero it, then set `symbolizer`. */
struct perf_names {
	struct symbolizer *symbolizer;
	bool knows_late_names; /* they have all been defined ahead of the samples */

	struct hash_map modules; /* by number */
	struct hash_map roles;
	struct module *methods;
	struct module *nothing;
	struct recorded_labels labels;
	code_line_vector lines;
	uint64_t late_name_count;
};

void perf_names_deinit(struct perf_names *names);

/* These make `fields` fail if the entry is damaged. */

struct error *perf_names_add_module(struct perf_names *names, struct cursor *fields);
/* Tells `sink` of a name that comes too late for samples that it has had. */
struct error *perf_names_add_symbol(struct perf_names *names, struct cursor *fields,
				    struct sink *sink, uint64_t time);
/* For a first pass over the file: skips other symbols. */
struct error *perf_names_add_late_symbol(struct perf_names *names, struct cursor *fields);

/* Points a mapping at its recorded module. Clears `is_needed` if only stock perf needs it. */
struct error *perf_names_resolve(struct perf_names *names, uint32_t number,
				 struct mapping_info *mapping, bool *is_needed);
