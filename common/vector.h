/*
 * Growable arrays. A zeroed vector is empty. The macros take a pointer to the vector and may
 * evaluate it more than once. Growing moves the items.
 */
#pragma once

#include <stdlib.h>

#include "common/macros.h"

#define VECTOR(type)                                                                               \
	struct {                                                                                   \
		type *items; /* NOLINT(bugprone-macro-parentheses) */                              \
		size_t count;                                                                      \
		size_t capacity;                                                                   \
	}

/* Makes room for `total` items. False if memory ran out, with the vector unchanged. */
#define vector_reserve(vector, total)                                                              \
	((total) <= (vector)->capacity ||                                                          \
	 vector_grow(&(vector)->items, &(vector)->capacity, (total), sizeof(*(vector)->items)))

/* Appends a value. False if memory ran out. */
#define vector_push(vector, ...)                                                                   \
	(vector_reserve(vector, (vector)->count + 1) &&                                            \
	 ((vector)->items[(vector)->count] = (__VA_ARGS__), (vector)->count++, true))

/* `item` points at each element in turn. */
#define vector_for_each(item, vector)                                                              \
	for (__auto_type item = (vector)->items; /* NOLINT(bugprone-macro-parentheses) */          \
	     (item) && (item) < (vector)->items + (vector)->count; (item)++)

/* qsort() and qsort_r(), which must not be given the NULL items of an empty vector. */
#define vector_sort(vector, compare)                                                               \
	((vector)->count                                                                           \
		 ? qsort((vector)->items, (vector)->count, sizeof(*(vector)->items), compare)      \
		 : (void)0)
#define vector_sort_with(vector, compare, context)                                                 \
	((vector)->count ? qsort_r((vector)->items, (vector)->count, sizeof(*(vector)->items),     \
				   compare, context)                                               \
			 : (void)0)

/* Frees the storage of any vector and leaves it empty. Usable with CLEANUP(). */
void vector_deinit(void *vector);

bool vector_grow(void *items_pointer, size_t *capacity, size_t total, size_t item_size);

typedef VECTOR(uint64_t) u64_vector;
typedef VECTOR(uint32_t) u32_vector;
typedef VECTOR(int) int_vector;

static inline bool int_vector_has(const int_vector *vector, int value)
{
	vector_for_each(item, vector) {
		if (*item == value)
			return true;
	}
	return false;
}
