#include "profile/build/timeline.h"

#include "common/clock.h"

void timeline_init(struct timeline *timeline, uint32_t max_buckets)
{
	*timeline = (struct timeline){ .max_buckets = max_buckets, .bucket_width = MILLISECOND };
}

void timeline_deinit(struct timeline *timeline)
{
	vector_deinit(&timeline->slices);
	intern_table_deinit(&timeline->keys);
}

static struct error *add_slice(struct timeline *timeline, struct profile_slice slice)
{
	uint64_t key[] = { (uint64_t)slice.event << 32 | slice.entry, slice.bucket };

	TRY_ALLOC(vector_reserve(&timeline->slices, timeline->slices.count + 1));
	uint32_t id = intern(&timeline->keys, key, sizeof(key));

	TRY_ALLOC(id != INTERN_FAILED);
	struct profile_slice *sum = &timeline->slices.items[id];

	if (id == timeline->slices.count) {
		timeline->slices.count++;
		*sum = slice;
		return NULL;
	}
	amount_add(&sum->amount, slice.amount);
	sum->waits_begun += slice.waits_begun;
	sum->wait_edges += slice.wait_edges;
	return NULL;
}

/* Each width is a multiple of the last, so that buckets merge whole. */
static uint64_t next_width(uint64_t width)
{
	static const uint64_t milliseconds[] = { 2,      10,     20,      100,    200,
						 1000,   2000,   10000,   20000,  60000,
						 120000, 600000, 1200000, 3600000 };

	for (size_t i = 0; i < ARRAY_SIZE(milliseconds); i++) {
		if (milliseconds[i] * MILLISECOND > width)
			return milliseconds[i] * MILLISECOND;
	}
	return 2 * width;
}

static bool is_too_fine(const struct timeline *timeline)
{
	uint64_t width = timeline->bucket_width;
	uint64_t count = timeline->last_time / width - timeline->first_time / width + 1;

	return count > max_u64(timeline->max_buckets, 2) ||
	       (count > FEW_BUCKETS && timeline->slices.count > MAX_FINE_SLICES);
}

static struct error *widen(struct timeline *timeline)
{
	uint64_t factor = next_width(timeline->bucket_width) / timeline->bucket_width;
	size_t count = timeline->slices.count;

	timeline->bucket_width *= factor;
	intern_table_deinit(&timeline->keys);
	timeline->slices.count = 0;
	/* Merging in place is safe, since it never writes beyond the slice that it reads. */
	for (size_t i = 0; i < count; i++) {
		struct profile_slice slice = timeline->slices.items[i];

		slice.bucket /= factor;
		TRY(add_slice(timeline, slice));
	}
	return NULL;
}

struct error *timeline_add(struct timeline *timeline, uint32_t entry, uint32_t event, uint64_t time,
			   struct amount amount, bool is_wait)
{
	if (!timeline->max_buckets)
		return NULL;
	uint64_t start = is_wait ? time - min_u64(amount.period, time) : time;
	/* A wait that ends just as a bucket starts has no part in that bucket. */
	uint64_t last = time - (start < time);

	timeline->first_time =
		timeline->slices.count ? min_u64(timeline->first_time, start) : start;
	timeline->last_time = max_u64(timeline->last_time, last);
	while (is_too_fine(timeline))
		TRY(widen(timeline));
	if (is_wait)
		TRY(add_slice(timeline,
			      (struct profile_slice){ entry, event, start / timeline->bucket_width,
						      .waits_begun = 1, .wait_edges = -start }));
	return add_slice(timeline,
			 (struct profile_slice){ entry, event, last / timeline->bucket_width,
						 amount, .wait_edges = is_wait ? time : 0 });
}
