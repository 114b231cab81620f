/* The rows of two views side by side, matched by name. */
#pragma once

#include "profile/view/table.h"

struct difference_row {
	const char *name; /* the values of the keys, with two spaces between them */
	uint64_t self[2]; /* weights in the baseline and in the other */
	uint64_t total[2];
	double self_change; /* in percentage points of each side's whole */
	double total_change;
};

/* A zeroed difference is empty. */
struct difference {
	VECTOR(struct difference_row) rows;
	struct intern_table names;
};

/*
 * Compares the first columns, by function if there are no keys. The rows whose share changed most
 * come first.
 */
struct error *difference_init(struct difference *difference, const struct view *baseline,
			      const struct view *view, const struct table_keys *keys,
			      bool by_total);
void difference_deinit(struct difference *difference);
