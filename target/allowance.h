/*
 * The time and memory that work on behalf of targets may use, shared by all of them. No target can
 * use up either: those that want much split what there is, and a little is always left for the
 * rest. Time is the CPU time of the stream's thread, and what a round leaves unused is saved up to
 * a cap, since attaching to a large runtime takes one long burst.
 */
#pragma once

#include "common/clock.h"
#include "common/macros.h"

#define ALLOWANCE_ROUND_TIME (100 * MILLISECOND)
#define ALLOWANCE_MOST_TIME (2 * SECOND)
#define ALLOWANCE_DEFAULT_MEMORY ((size_t)256 << 20)

struct allowance {
	size_t memory_limit;
	_Atomic size_t memory_used;
	uint64_t round;        /* counted from 1 */
	uint64_t time_granted; /* for this round */
	uint64_t time_left;
	/* How many targets ran out of time in this round, and in the one before. */
	uint32_t exhausted_count;
	uint32_t previous_exhausted_count;
};

/* One target's part. Without an allowance, as when a recording is replayed, it has no limits. */
struct share {
	struct allowance *allowance;
	_Atomic size_t memory_used;
	uint64_t round; /* that the fields below belong to */
	uint64_t time_left;
	bool is_exhausted;
	uint64_t work_start; /* 0 outside share_begin_work() and share_end_work() */
};

void allowance_init(struct allowance *allowance, size_t memory_limit);
void allowance_start_round(struct allowance *allowance);

/* The time between these two is charged to the share. They do not nest. */
void share_begin_work(struct share *share);
void share_end_work(struct share *share);
/* False if the rest of the work must wait for the next round. Costs a system call during work. */
bool share_has_time(struct share *share);

/* False, with nothing taken, if the target may not hold `size` more bytes. Any thread may call
 * these. */
bool share_take_memory(struct share *share, size_t size) must_check;
void share_return_memory(struct share *share, size_t size);
