#include "profile/build/timeline.h"

#include "common/clock.h"
#include "tests/unit/unit.h"

TEST(many_slices_widen_the_buckets_but_leave_a_time_axis)
{
	CLEANUP(timeline_deinit) struct timeline timeline;
	uint64_t samples = 0;

	timeline_init(&timeline, 50000);
	for (uint32_t i = 0; i < MAX_FINE_SLICES + 100000; i++) {
		REQUIRE_OK(timeline_add(&timeline, i, 0, i * MILLISECOND / 100,
					(struct amount){ 1, 1 }, false));
		if (i == MAX_FINE_SLICES - 1)
			CU_ASSERT_EQUAL(timeline.bucket_width, MILLISECOND);
	}
	CU_ASSERT_EQUAL(timeline.bucket_width, 10 * MILLISECOND);
	vector_for_each(slice, &timeline.slices)
		samples += slice->amount.samples;
	CU_ASSERT_EQUAL(samples, MAX_FINE_SLICES + 100000);
}

TEST(a_wait_keeps_both_ends_as_the_buckets_widen)
{
	CLEANUP(timeline_deinit) struct timeline timeline;

	timeline_init(&timeline, 10);
	REQUIRE_OK(timeline_add(&timeline, 0, 0, 4 * MILLISECOND, (struct amount){ 1, MILLISECOND },
				true));
	REQUIRE_OK(timeline_add(&timeline, 0, 0, 930 * MILLISECOND,
				(struct amount){ 1, 900 * MILLISECOND }, true));
	REQUIRE(timeline.bucket_width == 100 * MILLISECOND && timeline.slices.count == 2);
	const struct profile_slice *first = &timeline.slices.items[0];
	const struct profile_slice *last = &timeline.slices.items[1];

	CU_ASSERT(first->waits_begun == 2 && first->amount.samples == 1);
	CU_ASSERT_EQUAL(slice_edge_time(first, 100 * MILLISECOND), (97 + 70 + 4) * MILLISECOND);
	CU_ASSERT(last->bucket == 9 && last->waits_begun == 0 && last->amount.samples == 1);
	CU_ASSERT_EQUAL(slice_edge_time(last, 100 * MILLISECOND), 30 * MILLISECOND);
}
