/* What `mixprof heap` says of a snapshot, as text or as JSON. The caller looks at ferror(). */
#pragma once

#include "formats/exporter.h"
#include "profile/heap/paths.h"
#include "profile/heap/types.h"

#define HEAP_PATHS_SHOWN 10

/* All pointers are borrowed. */
struct heap_report {
	const char *title;
	const struct heap_graph *graph;
	const struct heap_types *types;
	/* With --diff, else NULL. */
	const char *earlier_title;
	const struct heap_graph *earlier;
	/* With --paths, else NULL. */
	const heap_path_vector *paths;
	const u32_vector
		*chosen_paths;   /* those that end at the type, with the most objects first */
	uint64_t unrooted_count; /* of its objects, those that no known root reaches */
};

struct error *heap_report_write_text(const struct heap_report *report,
				     const struct text_options *options, FILE *out);
void heap_report_write_json(const struct heap_report *report, FILE *out);
