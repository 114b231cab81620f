/* What top shows: its rows, what keys do to them, and how they look on a screen or as text. */
#pragma once

#include "cli/top/terminal.h"
#include "profile/view/ranking.h"

enum top_section {
	TOP_FUNCTIONS,
	TOP_CALLERS,
	TOP_FOCUS,
	TOP_CALLEES,
};

struct top_row {
	const struct ranked_function *function;
	enum top_section section;
	double total; /* of the call, for a caller or a callee */
	double rank;
};

/* A copy of a function's name, module and owner, which outlives a ranking. Zeroed, it names none.
 */
struct top_mark {
	struct buffer names;
	enum top_section section;
};

struct top_table {
	const struct ranker *ranker;
	const struct quality *quality;
	const char *title; /* of a recording; NULL when live */
	enum ranking_owner owner;
	const char *warning; /* the latest, or NULL */
	size_t column;
	bool orders_by_total;
	bool is_paused;
	bool is_typing;
	bool shows_quality;
	char filter[128];
	struct top_mark focus;    /* whose callers and callees are shown */
	struct top_mark selected; /* none until the cursor is moved, so it stays at the top */

	VECTOR(struct top_row) rows;
	size_t cursor;
	size_t first_shown;
	size_t page_rows;
};

void top_table_deinit(struct top_table *table);
/* Lists the rows again. Call it whenever the ranker has advanced. */
struct error *top_table_update(struct top_table *table);
/* Sets `quits` if the key asks for that. */
struct error *top_table_press(struct top_table *table, int key, bool *quits);

/* The column that tells owners apart, from the first key that is about a sample's context. */
enum ranking_owner top_owner_of(const struct table_keys *keys);

struct error *top_table_draw(struct top_table *table, struct terminal *terminal);
/* A table for each event, and then the quality line if it is wanted. */
struct error *top_table_print(struct top_table *table, size_t row_limit, bool with_quality,
			      FILE *out);

static inline const struct ranking *top_table_ranking(const struct top_table *table)
{
	return ranker_ranking(table->ranker, table->column);
}
