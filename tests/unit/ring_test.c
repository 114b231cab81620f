#include <string.h>

#include "sampler/rings/batch.h"
#include "tests/unit/unit.h"

#define RING_SIZE 1024
#define LONGEST_RECORD 200

/* Plays the kernel. A record's size and bytes follow from its number. */
struct fake_ring {
	struct ring ring;
	struct perf_event_mmap_page control;
	uint8_t data[RING_SIZE];
	uint32_t written;
};

static size_t make_record(uint32_t number, uint32_t type, uint8_t out[LONGEST_RECORD])
{
	struct perf_event_header header = { type, 0, 16 + number * 7 % 23 * 8 };

	for (size_t i = 0; i < header.size; i++)
		out[i] = number + i;
	memcpy(out, &header, sizeof(header));
	memcpy(out + sizeof(header), &number, sizeof(number));
	return header.size;
}

static void fake_ring_init(struct fake_ring *fake, enum ring_content content)
{
	*fake = (struct fake_ring){ .ring = { -1, content, &fake->control, fake->data,
					      RING_SIZE } };
	/* Positions outgrow 32 bits on a long run. */
	fake->control.data_head = fake->control.data_tail = UINT32_MAX - 4095;
}

static void fake_ring_write(struct fake_ring *fake, uint32_t type, int count)
{
	uint8_t record[LONGEST_RECORD];

	for (; count > 0; count--, fake->written++) {
		size_t size = make_record(fake->written, type, record);

		if (fake->control.data_head + size - fake->control.data_tail > RING_SIZE)
			return;
		for (size_t i = 0; i < size; i++)
			fake->data[fake->control.data_head++ % RING_SIZE] = record[i];
	}
}

/* Requires whole records, in order from `*next`, and then the count of those that were dropped. */
static bool batch_agrees(const struct batch *batch, uint32_t type, uint32_t *next)
{
	uint8_t expected[LONGEST_RECORD];

	for (size_t i = 0; i < batch->offsets.count; i++) {
		const struct batch_record *record = batch_record_at(batch, i);

		if (record->size != make_record((*next)++, type, expected) ||
		    memcmp(record + 1, expected, record->size) != 0)
			return false;
	}
	*next += type == PERF_RECORD_SAMPLE ? batch->dropped_samples : batch->dropped_side_band;
	return true;
}

/* Returns how many records were dropped. */
static uint64_t read_at_random(enum ring_content content, uint32_t type, size_t least_room)
{
	struct fake_ring fake;
	unsigned int seed = 1;
	uint32_t next = 0;
	uint64_t dropped = 0;
	bool agrees = true;

	fake_ring_init(&fake, content);
	for (int pass = 0; pass < 5000 && agrees; pass++) {
		size_t room = least_room + rand_r(&seed) % RING_SIZE;
		struct batch_limits limits = { .sample_room = room, .side_band_room = room };
		struct batch batch = {};

		fake_ring_write(&fake, type, rand_r(&seed) % 14);
		batch_take_ring(&batch, &fake.ring, &limits);
		agrees = batch_agrees(&batch, type, &next) && next == fake.written &&
			 fake.control.data_tail == fake.control.data_head;
		dropped += batch.dropped_samples + batch.dropped_side_band;
		batch_deinit(&batch);
	}
	CU_ASSERT(agrees);
	CU_ASSERT(next > 20000);
	return dropped;
}

TEST(records_arrive_whole_and_in_order_across_the_wrap_around)
{
	CU_ASSERT_EQUAL(read_at_random(RING_SIDE_BAND, PERF_RECORD_MMAP2, 1 << 20), 0);
	CU_ASSERT_EQUAL(read_at_random(RING_KERNEL_SAMPLES, PERF_RECORD_SAMPLE, 1 << 20), 0);
}

TEST(each_record_that_finds_the_queue_full_is_counted)
{
	CU_ASSERT(read_at_random(RING_SIDE_BAND, PERF_RECORD_MMAP2, 0) > 1000);
	CU_ASSERT(read_at_random(RING_KERNEL_SAMPLES, PERF_RECORD_SAMPLE, 0) > 1000);
}
