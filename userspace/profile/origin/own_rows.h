/* Samples and waits, grouped by the innermost frame that is the program's own. */
#pragma once

#include "profile/origin/origins.h"
#include "profile/view/table.h"

#define NO_FUNCTION UINT32_MAX
#define MAX_OWN_CALLERS 8

enum own_selection {
	OWN_SAMPLES,    /* those of a column that have an own frame, unless their thread was idle */
	OWN_BUSY_WAITS, /* in the middle of work, with a row for each kind */
	OWN_IDLE_WAITS,
};

struct own_row {
	/* One of its entries. They agree on the process's name, the kind of wait and the keys. */
	uint32_t entry;
	uint32_t
		function; /* NO_FUNCTION if there is none; then the row is of threads named alike */
	uint64_t weight;
	uint64_t self;                /* the part that was sampled in the function itself */
	uint64_t states[STATE_COUNT]; /* the weight, by state */
	struct wait_totals waits;
};

/* A zeroed struct is empty. */
struct own_rows {
	const struct origins *origins;
	const struct column *column;
	enum own_selection selection;
	VECTOR(struct own_row) rows; /* the heaviest first */
	uint64_t weight;
	u32_vector next_entries; /* for each entry, the next of its row */
};

/* Whether --sort asks for the table of waits: it names the waker, and nothing about code. */
bool keys_split_waits(const struct table_keys *keys);

/* `keys` are about the context, and split the rows further. They may be NULL. */
struct error *own_rows_init(struct own_rows *rows, const struct origins *origins,
			    const struct column *column, enum own_selection selection,
			    const struct table_keys *keys);
void own_rows_deinit(struct own_rows *rows);
/* Moves up to `count` rows of waits to the front: the heaviest of each kind, then of any. */
void own_rows_favour_kinds(struct own_rows *rows, size_t count);

/* The part of a stack that most of a row's weight has in common. */
struct own_path {
	uint32_t callee;                   /* what the function has called, or NO_FUNCTION */
	uint32_t callers[MAX_OWN_CALLERS]; /* own ones, the nearest first */
	size_t caller_count;
};

struct error *own_row_path(const struct own_rows *rows, const struct own_row *row,
			   struct own_path *path);
/*
 * For a row with no function, appends the name that its threads have in common, with "*" for what
 * differs, and an uncounted NUL. mixprof's threads are all called "mixprof".
 */
void own_row_thread(const struct own_rows *rows, const struct own_row *row, struct buffer *out);
