/* A view's samples, grouped into rows by keys such as function, module or thread. */
#pragma once

#include "profile/view/view.h"

#define MAX_TABLE_KEYS 20

/* Those before KEY_MODULE are about a sample's context, and the others about its code. */
enum table_key {
	KEY_COMM,
	KEY_PID,
	KEY_TID,
	KEY_CPU,
	KEY_CGROUP,
	KEY_CONTAINER,
	KEY_TIME,
	KEY_LABEL,
	KEY_MODULE,
	KEY_FUNCTION,
	KEY_FILE,
	KEY_LINE,
	KEY_RUNTIME,
	KEY_COUNT,
};

struct table_keys {
	enum table_key items[MAX_TABLE_KEYS];
	size_t count;
	char labels[MAX_TABLE_KEYS][LABEL_KEY_LIMIT + 1]; /* for each KEY_LABEL */
};

#define TABLE_KEYS_BY_FUNCTION ((struct table_keys){ { KEY_MODULE, KEY_FUNCTION }, .count = 2 })

/*
 * Reads names between commas, such as perf's "comm,dso,sym". Any other name is a label's key, and
 * so is what follows "label:".
 */
struct error *table_keys_parse(const char *text, struct table_keys *keys);
/* Appends those of `more` that are not there yet. */
struct error *table_keys_append(struct table_keys *keys, const struct table_keys *more);
/* Fails with the code ENOKEY if a key, or the filter, names a label that no sample had. */
struct error *table_keys_check(const struct table_keys *keys, const struct filter *filter);
bool table_keys_have(const struct table_keys *keys, enum table_key key);
/* The detail that a profile must keep for these keys. */
uint32_t table_keys_detail(const struct table_keys *keys);
/* The name that table_keys_parse() takes, which for a key about the context is its label's key. */
const char *table_key_name(const struct table_keys *keys, size_t index);
const char *table_key_title(const struct table_keys *keys, size_t index);
/* Appends a context's value for a key, which is empty if it has none, and an uncounted NUL. */
void table_describe_context(const struct view *view, const struct table_keys *keys, uint32_t id,
			    size_t index, struct buffer *out);

struct table_cell {
	struct amount self;
	struct amount total; /* with callees; a recursive stack counts once */
};

struct table_row {
	/* One of the contexts and one of the locations in the row. They agree on the keys. */
	uint32_t context;
	uint32_t location;
	uint32_t function;        /* the location's */
	struct table_cell *cells; /* one for each column of the view */
};

/* A zeroed table is empty. */
struct table {
	const struct view *view;
	struct table_keys keys;
	VECTOR(struct table_row) rows;
	VECTOR(struct table_cell) cells;
};

/*
 * Rows are in order of time if that is a key, and then in falling order of the first column's self
 * weight, or its total if `by_total`.
 */
struct error *table_init(struct table *table, const struct view *view,
			 const struct table_keys *keys, bool by_total);
void table_deinit(struct table *table);
/* Appends the row's value for the key at `index`, unescaped, and an uncounted NUL. */
void table_describe(const struct table *table, const struct table_row *row, size_t index,
		    struct buffer *out);
