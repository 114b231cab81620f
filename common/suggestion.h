/* Finds, among the names that it is shown, the one that a mistyped word most likely meant. */
#pragma once

#include "common/error.h"

struct suggestion {
	const char *word;
	char best[128]; /* empty while nothing is close */
	unsigned distance;
};

void suggestion_consider(struct suggestion *suggestion, const char *name);
/* Adds "; did you mean ...?" or else "; `otherwise`" to the error, which it consumes. */
struct error *suggestion_append(const struct suggestion *suggestion, struct error *error,
				const char *otherwise);
