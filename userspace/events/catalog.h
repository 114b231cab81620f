/* Every event that can be asked for by name, for listing and for suggestions. */
#pragma once

#include "events/pmu.h"

enum catalog_kind {
	CATALOG_HARDWARE,
	CATALOG_SOFTWARE,
	CATALOG_CALL,
	CATALOG_CACHE,
	CATALOG_SYSFS,
	CATALOG_LIBPFM,
	CATALOG_TRACEPOINT, /* these two are not visited */
	CATALOG_PROBE,
	CATALOG_KIND_COUNT,
};

struct catalog_entry {
	enum catalog_kind kind;
	const char *name;       /* what -e takes */
	const char *aliases[2]; /* shorter or other spellings; each may be NULL */
	const char *description;
	bool is_form;    /* the name has parts to fill in */
	bool is_foreign; /* it belongs to another model of CPU */
};

/*
 * Visits the entries, kind by kind, until one call fails. `other_model`, libpfm4's name for a PMU
 * or NULL, adds foreign ones. The last kind is absent if libpfm4 is not installed.
 */
struct error *catalog_visit(struct pmu_table *pmus, const char *other_model,
			    struct error *(*visit)(const struct catalog_entry *, void *),
			    void *context);

/* Says that `name` is no event here, and what was probably meant. */
struct error *catalog_unknown_event(struct pmu_table *pmus, const char *name);
