/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The unwind rules that user space has installed for the BPF program, in memory that both map.
 *
 * A directory leads from (address space, code page) to a sorted run of rows, and a row to a rule.
 * User space writes with plain stores while BPF programs read, and BPF has no read barrier. So each
 * word carries a check: a torn directory entry or an overwritten row is a miss, never a wrong rule.
 */
#pragma once

#include "bpf/abi/unwind_rule.h"

#define CACHE_BUCKETS (1 << 13)
#define CACHE_WAYS 4
#define CACHE_ROWS (1 << 18)
#define CACHE_RULES (1 << 13)
#define CACHE_EVICTION_GROUPS 256
#define CACHE_SEARCH_STEPS 12 /* a page has at most a row for each byte */

/* A run is: stamp (24 bits), row count (16), first row (24). */
#define RUN_MAKE(stamp, count, first) ((__u64)(stamp) << 40 | (__u64)(count) << 24 | (first))
#define RUN_COUNT(run) ((run) >> 24 & 0xffff)
#define RUN_FIRST(run) ((run)&0xffffff)

/* A row is: its run's stamp (24 bits), rule index (16), last offset (12), first offset (12). */
#define ROW_MAKE(stamp, rule, last, first)                                                         \
	((__u64)(stamp) << 40 | (__u64)(rule) << 24 | (__u64)(last) << 12 | (first))
#define ROW_RULE(row) ((row) >> 24 & (CACHE_RULES - 1))
#define ROW_LAST(row) ((row) >> 12 & 0xfff)
#define ROW_FIRST(row) ((row)&0xfff)

#define STAMP_OF(word) ((word) >> 40)

struct cache_entry {
	__u64 check; /* the page's key XOR `run` */
	__u64 run;
};

struct rule_cache {
	struct cache_entry directory[CACHE_BUCKETS][CACHE_WAYS];
	__u64 rows[CACHE_ROWS];                /* a ring: new runs overwrite the oldest */
	struct unwind_rule rules[CACHE_RULES]; /* the first is NONE */
	/* Part of the key of each CPU's memo, so a change makes that group of processes miss. */
	__u64 evictions[CACHE_EVICTION_GROUPS];
};

#ifdef __bpf__
#define READ_WORD(word) (*(const volatile __u64 *)&(word))
#else
#define READ_WORD(word) __atomic_load_n(&(word), __ATOMIC_RELAXED)
#endif
/* Hides a value from the optimiser, so that the code keeps the shape that the verifier needs. */
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))

/* A bijection, so distinct addresses in one address space never share a key. */
static inline __u64 cache_key(__u64 address_space, __u64 address)
{
	__u64 key = (address ^ address_space) * 0x9e3779b97f4a7c15;

	return (key ^ key >> 32) * 0xd6e8feb86659fd93;
}

static inline __u32 cache_bucket(__u64 key)
{
	return (key >> 40) & (CACHE_BUCKETS - 1);
}

static inline __u64 cache_eviction_group(__u64 address_space)
{
	return address_space >> 56;
}

/* 0 if the page is not cached. */
static inline __u64 cache_find_run(const struct rule_cache *cache, __u64 key)
{
	const struct cache_entry *ways = cache->directory[cache_bucket(key)];

	for (int way = 0; way < CACHE_WAYS; way++) {
		__u64 run = READ_WORD(ways[way].run);

		if ((READ_WORD(ways[way].check) ^ run) == key)
			return run;
	}
	return 0;
}

/* The index of the rule for `address` in its page's run, or 0. */
static inline __u32 cache_search_run(const struct rule_cache *cache, __u64 run, __u64 address)
{
	__u64 offset = address % UNWIND_PAGE_SIZE;
	__u64 low = RUN_FIRST(run);
	__u64 count = RUN_COUNT(run);

	/* Arithmetic in place of a branch leaves the verifier one path for each number of steps. */
	for (int step = 0; step < CACHE_SEARCH_STEPS && count > 1; step++) {
		__u64 half = count / 2;
		__u64 middle = READ_WORD(cache->rows[(low + half) % CACHE_ROWS]);
		__u64 is_past = (__s64)(offset - ROW_FIRST(middle)) >> 63;

		OPAQUE(is_past);
		low += half & ~is_past;
		count -= half;
	}
	__u64 row = READ_WORD(cache->rows[low % CACHE_ROWS]);

	if (STAMP_OF(row) != STAMP_OF(run) || offset < ROW_FIRST(row) || offset > ROW_LAST(row))
		return 0;
	return ROW_RULE(row);
}

static inline __u32 cache_find_rule(const struct rule_cache *cache, __u64 address_space,
				    __u64 address)
{
	__u64 run = cache_find_run(cache, cache_key(address_space, address / UNWIND_PAGE_SIZE));

	return run ? cache_search_run(cache, run, address) : 0;
}
