/*
 * The CPU makers' own event names, from libpfm4. It is loaded only when a name needs it, and it is
 * not safe for threads. Its headers clash with the kernel's, so only pfm.c sees them.
 */
#pragma once

#include "common/error.h"

struct perf_event_attr;
struct libpfm;

struct libpfm_event {
	const char *model; /* libpfm4's name for the PMU: "skl" */
	const char *name;  /* with its unit mask: "MEM_LOAD_RETIRED:L3_MISS" */
	const char *description;
	bool is_present; /* this machine has that PMU */
	bool is_core;
};

struct error *libpfm_create(struct libpfm **out);
void libpfm_destroy(struct libpfm *library);
DEFINE_OWNED(libpfm)

/* Overwrites `attr`. The error has the code ENOENT if this machine has no event of that name. */
struct error *libpfm_encode(const struct libpfm *library, const char *name,
			    struct perf_event_attr *attr);

/* Whether any model of CPU has the event. Its unit masks are not checked. */
bool libpfm_knows(const struct libpfm *library, const char *name);

/* Visits this machine's events and those of `other_model`, which may be NULL, until one fails. */
struct error *libpfm_visit(const struct libpfm *library, const char *other_model,
			   struct error *(*visit)(const struct libpfm_event *, void *),
			   void *context);
