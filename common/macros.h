/* Small helpers that C leaves out. */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define must_check __attribute__((warn_unused_result))
#define printf_like(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* -1, 0 or 1, for qsort(). */
static inline int compare_u64(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

/* `alignment` is a power of two. */
static inline uint64_t align_up(uint64_t value, uint64_t alignment)
{
	return (value + alignment - 1) & ~(alignment - 1);
}

/*
 * A binary search: the first `index` from `low` up to `high` for which `is_before` is false, or
 * else the larger of the two. That expression must hold for a leading run of indices and for no
 * others.
 */
#define partition_point(index, low, high, is_before)                                               \
	({                                                                                         \
		size_t low_ = (low);                                                               \
		for (size_t high_ = (high); low_ < high_;) {                                       \
			size_t index = low_ + (high_ - low_) / 2;                                  \
			if (is_before)                                                             \
				low_ = (index) + 1;                                                \
			else                                                                       \
				high_ = (index);                                                   \
		}                                                                                  \
		low_;                                                                              \
	})
