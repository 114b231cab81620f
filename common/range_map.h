/*
 * Disjoint address ranges in order, each with a value. A copy costs nothing until either side
 * changes, and then only the part that changes, which is what makes a fork cheap. A zeroed map is
 * empty. With no owner, it passes values to free(), so they must start with their range_value.
 */
#pragma once

#include "common/macros.h"

/* Embedded in each value. Several ranges, of several maps, may hold one value. */
struct range_value {
	uint32_t references;
};

struct range {
	uint64_t start;
	uint64_t end;
	struct range_value *value;
};

/* Hears of each value that no range holds any more. */
struct range_owner {
	void (*release)(struct range_owner *owner, struct range_value *value);
};

struct range_map {
	struct range_owner *owner;
	struct range_index *index;
};

/* Leaves the map empty and usable. */
void range_map_clear(struct range_map *map);
struct range_map range_map_copy(const struct range_map *map);
size_t range_map_count(const struct range_map *map);

/* The lowest range that overlaps [start, end), or NULL. It holds until the map changes. */
const struct range *range_map_first(const struct range_map *map, uint64_t start, uint64_t end);

static inline const struct range *range_map_find(const struct range_map *map, uint64_t address)
{
	return range_map_first(map, address, address + 1);
}

/* These two cut whatever overlaps. False if memory ran out, when part of it may be gone. */
bool range_map_erase(struct range_map *map, uint64_t start, uint64_t end);
bool range_map_assign(struct range_map *map, uint64_t start, uint64_t end,
		      struct range_value *value);

/* For holding a value outside any map, as its creator does. */
void range_value_drop(struct range_owner *owner, struct range_value *value);

/*
 * Copies each range that overlaps [from, to) into `item` in turn. The body may change the map.
 * NOLINTBEGIN(bugprone-macro-parentheses)
 */
#define range_map_for_each(item, map, from, to)                                                    \
	for (struct range item = { .end = (from) }; range_map_step(map, &item, to);)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool range_map_step(const struct range_map *map, struct range *item, uint64_t end)
{
	const struct range *next = range_map_first(map, item->end, end);

	if (next)
		*item = *next;
	return next;
}
