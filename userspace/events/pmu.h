/* The PMUs that the kernel describes in sysfs, with the terms and event names that each accepts. */
#pragma once

#include <linux/perf_event.h>

#include "common/error.h"
#include "common/intern.h"

struct pmu {
	const char *name;
	const char *folder;
	uint32_t type;
	bool is_core;     /* it counts the work of a CPU's own cores */
	const char *cpus; /* the CPUs that it serves, or NULL for all */
};

typedef VECTOR(const char *) name_vector;

/* A zeroed table is empty. */
struct pmu_table {
	VECTOR(struct pmu) pmus; /* by name, but with cpu_core first */
	size_t core_count;
	struct intern_table strings;
};

/* `folder` is NULL for sysfs. A missing folder gives an empty table. */
struct error *pmu_table_load(struct pmu_table *table, const char *folder);
void pmu_table_deinit(struct pmu_table *table);

const struct pmu *pmu_table_find(const struct pmu_table *table, const char *name);
const struct pmu *pmu_table_find_type(const struct pmu_table *table, uint32_t type);

/* Appends, in order, the names of the PMU's events or of its terms. The table owns them. */
struct error *pmu_event_names(struct pmu_table *table, const struct pmu *pmu, name_vector *names);
struct error *pmu_term_names(struct pmu_table *table, const struct pmu *pmu, name_vector *names);

/* Gives the terms that a named event stands for, such as "event=0x3c,umask=1". */
bool pmu_read_event(const struct pmu *pmu, const char *name, char *terms, size_t size);
bool pmu_has_term(const struct pmu *pmu, const char *term);
/* Stores `value` in the bits of `attr` that the PMU keeps for `term`. */
struct error *pmu_set_term(const struct pmu *pmu, const char *term, uint64_t value,
			   struct perf_event_attr *attr);
