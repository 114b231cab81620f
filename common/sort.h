/* A stable radix sort, for arrays so long or so often sorted that qsort() shows in a profile. */
#pragma once

#include <string.h>

#include "common/macros.h"

#define SORT_DIGIT_BITS 9
#define SORT_DIGITS (1 << SORT_DIGIT_BITS)

static inline uint64_t sort_key_at(const char *items, size_t index, size_t size)
{
	uint64_t key;

	memcpy(&key, items + index * size, sizeof(key));
	return key;
}

/* One counting pass over the bits of each key, less `base`, from `shift` up. */
static inline void sort_by_digit(const char *from, char *to, size_t count, size_t size,
				 uint64_t base, unsigned int shift)
{
	size_t places[SORT_DIGITS] = {};

	for (size_t i = 0; i < count; i++)
		places[((sort_key_at(from, i, size) - base) >> shift) % SORT_DIGITS]++;
	for (size_t digit = 0, total = 0; digit < SORT_DIGITS; digit++) {
		total += places[digit];
		places[digit] = total - places[digit];
	}
	for (size_t i = 0; i < count; i++) {
		size_t digit = ((sort_key_at(from, i, size) - base) >> shift) % SORT_DIGITS;

		memcpy(to + places[digit]++ * size, from + i * size, size);
	}
}

/* Each item starts with its uint64_t key. `spare` has room for all of them. */
static inline void sort_by_key(void *items, void *spare, size_t count, size_t size)
{
	uint64_t lowest = UINT64_MAX;
	uint64_t highest = 0;
	bool is_sorted = true;
	void *from = items;

	for (size_t i = 0; i < count; i++) {
		uint64_t key = sort_key_at(items, i, size);

		is_sorted &= key >= highest;
		lowest = min_u64(lowest, key);
		highest = max_u64(highest, key);
	}
	for (unsigned int shift = 0; !is_sorted && shift < 64 && (highest - lowest) >> shift;
	     shift += SORT_DIGIT_BITS) {
		void *to = from == items ? spare : items;

		sort_by_digit(from, to, count, size, lowest, shift);
		from = to;
	}
	if (from != items)
		memcpy(items, from, count * size);
}
