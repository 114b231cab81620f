/* Finds what one event's name and terms mean on this machine. counters.c has split them apart. */
#pragma once

#include "events/open.h"
#include "events/pmu.h"

struct counter_term {
	const char *name;
	const char *value; /* NULL if it has no "=" */
};

typedef VECTOR(struct counter_term) term_vector;

/* Appends the terms of "a=1,b". It cuts `text` up, and the terms point into it. */
struct error *counter_terms_split(char *text, term_vector *terms);
/* A term with no value is 1. */
struct error *counter_term_number(const struct counter_term *term, uint64_t *out);

/*
 * Both fill in the request's encodings, whose CPU lists belong to `pmus`, and give an error with
 * the code ENOENT if they do not know the name. `name` may also be a PMU. libpfm4's names carry
 * modifiers of their own, which go to the request's attr.
 */
struct error *counter_encode(struct pmu_table *pmus, const char *name, const term_vector *terms,
			     struct counter_request *request);
struct error *counter_encode_libpfm(struct pmu_table *pmus, const char *name,
				    const term_vector *terms, struct counter_request *request);
