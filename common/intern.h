/*
 * Gives each distinct byte string a small id, counted from 0 in order of first sight. A zeroed
 * table is empty. Stored copies never move, are aligned to 8 bytes and are followed by a NUL.
 */
#pragma once

#include <string.h>

#include "common/vector.h"

#define INTERN_FAILED UINT32_MAX

struct interned {
	const void *data;
	uint32_t size;
	uint32_t hash;
};

struct intern_table {
	VECTOR(struct interned) values; /* indexed by id */
	uint32_t *slots;                /* id + 1, or 0 when free */
	size_t slot_count;
	VECTOR(char *) blocks;
	char *spare; /* the unused end of the newest block */
	size_t spare_size;
};

void intern_table_deinit(struct intern_table *table);

/* INTERN_FAILED if memory ran out. */
uint32_t intern(struct intern_table *table, const void *data, size_t size);
/* INTERN_FAILED if the value is absent. */
uint32_t intern_find(const struct intern_table *table, const void *data, size_t size);

static inline uint32_t intern_string(struct intern_table *table, const char *text)
{
	return intern(table, text, strlen(text));
}

static inline const void *intern_get(const struct intern_table *table, uint32_t id)
{
	return table->values.items[id].data;
}

/* The table's own copy of `text`, or NULL if memory ran out. */
static inline const char *intern_copy(struct intern_table *table, const char *text)
{
	uint32_t id = intern_string(table, text);

	return id == INTERN_FAILED ? NULL : intern_get(table, id);
}
