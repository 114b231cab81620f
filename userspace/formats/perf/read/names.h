/* Gives the symbolizer the modules and symbols that a mixprof recording carries. */
#pragma once

#include "common/hash_map.h"
#include "formats/perf/extension.h"
#include "symbolizer/symbolizer.h"

/* Zero it, then set `symbolizer`. */
struct perf_names {
	struct symbolizer *symbolizer;

	struct hash_map modules; /* by number */
	struct hash_map roles;
	struct module *methods[RUNTIME_ID_COUNT];
	struct module *nothing;
	struct recorded_labels labels;
	bool has_unknown_causes; /* of truncation or of missing names */
	code_line_vector lines;
};

enum symbol_choice {
	TIMELY_SYMBOLS = 1 << 0,
	LATE_SYMBOLS = 1 << 1, /* the file has them after the samples that they name */
};

void perf_names_deinit(struct perf_names *names);

/* These make `fields` fail if the entry is damaged. */

struct error *perf_names_add_module(struct perf_names *names, struct cursor *fields);
struct error *perf_names_add_symbol(struct perf_names *names, struct cursor *fields,
				    enum symbol_choice choice);
struct error *perf_names_add_unnamed_function(struct perf_names *names, struct cursor *fields);

/* Points a mapping at its recorded module. Clears `is_needed` if only stock perf needs it. */
struct error *perf_names_resolve(struct perf_names *names, uint32_t number,
				 struct mapping_info *mapping, bool *is_needed);
