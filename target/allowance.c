#include "target/allowance.h"

#include <stdatomic.h>

/* What a target gets however much the others have taken. */
#define LEAST_TIME MILLISECOND
#define SMALL_HOLDING ((size_t)1 << 20)

void allowance_init(struct allowance *allowance, size_t memory_limit)
{
	*allowance = (struct allowance){ .memory_limit = memory_limit,
					 .time_left = ALLOWANCE_MOST_TIME };
	allowance_start_round(allowance);
}

void allowance_start_round(struct allowance *allowance)
{
	allowance->round++;
	allowance->time_left =
		min_u64(allowance->time_left + ALLOWANCE_ROUND_TIME, ALLOWANCE_MOST_TIME);
	allowance->time_granted = allowance->time_left;
	allowance->previous_exhausted_count = allowance->exhausted_count;
	allowance->exhausted_count = 0;
}

/* An equal part for each target that ran out last round, and at most half of what is left. */
static void renew(struct share *share)
{
	const struct allowance *allowance = share->allowance;

	if (share->round == allowance->round)
		return;
	uint64_t part = allowance->time_granted / (allowance->previous_exhausted_count + 1);

	share->round = allowance->round;
	share->time_left = max_u64(min_u64(part, allowance->time_left / 2), LEAST_TIME);
	share->is_exhausted = false;
}

static void charge(struct share *share)
{
	uint64_t now = clock_read(CLOCK_THREAD_CPUTIME_ID);

	share->time_left -= min_u64(share->time_left, now - share->work_start);
	share->allowance->time_left -=
		min_u64(share->allowance->time_left, now - share->work_start);
	share->work_start = now;
}

void share_begin_work(struct share *share)
{
	assert(!share->work_start);
	if (!share->allowance)
		return;
	renew(share);
	share->work_start = clock_read(CLOCK_THREAD_CPUTIME_ID);
}

void share_end_work(struct share *share)
{
	if (share->work_start)
		charge(share);
	share->work_start = 0;
}

bool share_has_time(struct share *share)
{
	if (!share->allowance)
		return true;
	renew(share);
	if (share->work_start)
		charge(share);
	if (!share->time_left && !share->is_exhausted) {
		share->is_exhausted = true;
		share->allowance->exhausted_count++;
	}
	return share->time_left;
}

bool share_take_memory(struct share *share, size_t size)
{
	struct allowance *allowance = share->allowance;

	if (!allowance)
		return true;
	size_t limit = allowance->memory_limit;

	if (size > limit)
		return false;
	size_t held = atomic_fetch_add(&share->memory_used, size) + size;
	size_t total = atomic_fetch_add(&allowance->memory_used, size) + size;

	/* One target may hold half. The last quarter is kept for those that hold little. */
	if (held <= limit / 2 && total <= (held <= SMALL_HOLDING ? limit : limit / 4 * 3))
		return true;
	share_return_memory(share, size);
	return false;
}

void share_return_memory(struct share *share, size_t size)
{
	if (!share->allowance)
		return;
	assert(size <= share->memory_used);
	share->memory_used -= size;
	share->allowance->memory_used -= size;
}
