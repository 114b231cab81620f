/* Which files of code give their threads labels. Each is looked at once, whoever maps it. */
#pragma once

#include "runtimes/labels/go.h"
#include "runtimes/labels/thread_context.h"
#include "runtimes/reader/image.h"

struct label_source {
	uint64_t module; /* its id */
	struct go_labels go;
	bool has_variable;
	struct thread_local variable; /* the pointer to a thread's record */
	struct extent extent;         /* of the whole image */
	uint64_t code_shift; /* its code's link-time address, less its offset in the file */
};

/* A zeroed table is empty. */
struct label_sources {
	struct hash_map by_module; /* NULL for one that gives none */
};

void label_sources_deinit(struct label_sources *sources);
/*
 * Gives the source in one of the target's mappings, with its addresses as they are there. It is
 * zeroed if the file gives no labels. False if that cannot be told now.
 */
bool label_sources_find(struct label_sources *sources, struct symbolizer *symbolizer,
			struct target *target, const struct mapping *mapping,
			struct label_source *out);

static inline bool label_source_is_empty(const struct label_source *source)
{
	return !source->go.offset && !source->has_variable;
}
