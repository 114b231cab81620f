/* Records as the kernel frames them, through a ring and a batch into the decoder. */
#include "sampler/decoder.h"
#include "tests/unit/unit.h"

#define RING_SIZE 4096

struct bpf_record {
	struct record_header header;
	uint64_t frames[3];
	struct record_copy copy;
	uint8_t stack[24];
};

struct fixture {
	struct sampler_options options;
	struct plan plan;
	struct event_set events;
	struct decoder decoder;
	struct perf_event_mmap_page control;
	uint8_t data[RING_SIZE];
	struct batch batch;
	struct event event;
};

static struct error *fixture_init(struct fixture *fixture)
{
	fixture->plan =
		(struct plan){ .options = &fixture->options, .cgroup_fd = -1, .uses_bpf = true };
	fixture->events.plan = &fixture->plan;
	TRY(counter_list_parse(&fixture->plan.counters, "cpu-clock"));
	decoder_init(&fixture->decoder, &fixture->events);
	return NULL;
}

static void fixture_deinit(struct fixture *fixture)
{
	batch_deinit(&fixture->batch);
	decoder_deinit(&fixture->decoder);
	plan_deinit(&fixture->plan);
}

#define FIXTURE(name)                                                                              \
	CLEANUP(fixture_deinit) struct fixture name = {};                                          \
	REQUIRE_OK(fixture_init(&(name)))

static void take_ring(struct fixture *fixture, enum ring_content content, size_t size)
{
	struct ring ring = { -1, content, &fixture->control, fixture->data, RING_SIZE };

	fixture->control.data_tail = 0;
	fixture->control.data_head = size;
	batch_deinit(&fixture->batch);
	batch_take_ring(&fixture->batch, &ring, &(struct batch_limits){ RING_SIZE, RING_SIZE });
}

static struct error *decode(struct fixture *fixture, enum ring_content content,
			    struct perf_event_header header)
{
	bool is_event;

	memcpy(fixture->data, &header, sizeof(header));
	take_ring(fixture, content, header.size);
	if (fixture->batch.offsets.count != 1)
		return error_create("the batch does not hold one record");
	const struct batch_record *record = batch_record_at(&fixture->batch, 0);

	decoder_time(&fixture->decoder, record);
	TRY(decoder_decode(&fixture->decoder, record, &fixture->event, &is_event));
	return is_event ? NULL : error_create("the record gave no event");
}

/* PERF_SAMPLE_RAW is a 32-bit size and the bytes, padded together to a multiple of 8. */
static struct error *decode_raw(struct fixture *fixture, const void *bytes, size_t size)
{
	uint32_t padded = align_up(size + 4, 8) - 4;

	memset(fixture->data, 0, RING_SIZE);
	memcpy(fixture->data + 8, &padded, 4);
	memcpy(fixture->data + 12, bytes, size);
	return decode(fixture, RING_BPF_SAMPLES,
		      (struct perf_event_header){ PERF_RECORD_SAMPLE, 0, 12 + padded });
}

static bool is_one_loss(const struct event *event, enum tally_kind kind)
{
	return event->kind == EVENT_TALLY && event->tally.kind == kind && event->tally.amount == 1;
}

static const struct bpf_record good_record = {
	.header = { .pid = 7, .kernel_depth = 2, .user_depth = 1, .end = END_COPY },
	.frames = { 0xffffffff81000010, 0xffffffff81000020, 0x401000 },
	.copy.size = 24,
	.stack = "abcdefghijklmnopqrstuvw",
};

TEST(a_stack_copy_of_any_length_arrives_whole)
{
	FIXTURE(fixture);
	const struct sample *sample = &fixture.event.sample;
	struct bpf_record record = good_record;

	for (record.copy.size = 0; record.copy.size <= sizeof(record.stack); record.copy.size++) {
		REQUIRE_OK(decode_raw(&fixture, &record,
				      offsetof(struct bpf_record, stack) + record.copy.size));
		REQUIRE(fixture.event.kind == EVENT_SAMPLE && fixture.event.pid == 7);
		REQUIRE(sample->depth == 3 && sample->kernel_depth == 2);
		CU_ASSERT(sample->addresses[1] == 0xffffffff8100001f &&
			  sample->addresses[2] == 0x401000);
		REQUIRE(sample->copy->size == record.copy.size);
		CU_ASSERT_EQUAL(memcmp(sample->copy->bytes, record.stack, record.copy.size), 0);
	}
}

TEST(a_record_that_is_cut_short_is_one_lost_sample)
{
	FIXTURE(fixture);

	for (size_t size = 0; size <= sizeof(good_record) - 8; size++) {
		REQUIRE_OK(decode_raw(&fixture, &good_record, size));
		REQUIRE(is_one_loss(&fixture.event, TALLY_LOST_MALFORMED));
	}
}

TEST(a_record_with_an_impossible_field_is_one_lost_sample)
{
	FIXTURE(fixture);
	static const struct record_header headers[] = {
		{ .counter = 1 },
		{ .counter = 255 },
		{ .end = END_COUNT },
		{ .user_depth = 60000 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(headers); i++) {
		REQUIRE_OK(decode_raw(&fixture, &headers[i], sizeof(*headers)));
		CU_ASSERT(is_one_loss(&fixture.event, TALLY_LOST_MALFORMED));
	}
}

TEST(the_kernels_own_short_records_are_losses_too)
{
	FIXTURE(fixture);

	REQUIRE_OK(decode(&fixture, RING_KERNEL_SAMPLES,
			  (struct perf_event_header){ PERF_RECORD_SAMPLE, 0, 16 }));
	CU_ASSERT(is_one_loss(&fixture.event, TALLY_LOST_MALFORMED));
	REQUIRE_OK(decode(&fixture, RING_SIDE_BAND,
			  (struct perf_event_header){ PERF_RECORD_MMAP2, 0, 48 }));
	CU_ASSERT(is_one_loss(&fixture.event, TALLY_LOST_SIDE_BAND));
	REQUIRE_OK(decode(&fixture, RING_BPF_SAMPLES,
			  (struct perf_event_header){ PERF_RECORD_SAMPLE, 0, 8 }));
	CU_ASSERT(is_one_loss(&fixture.event, TALLY_LOST_MALFORMED));
}

TEST(a_size_that_no_record_can_have_is_counted_and_the_ring_goes_on)
{
	FIXTURE(fixture);

	for (uint16_t size = 0; size <= 128; size += 128) {
		memcpy(fixture.data, &(struct perf_event_header){ PERF_RECORD_SAMPLE, 0, size }, 8);
		take_ring(&fixture, RING_BPF_SAMPLES, 64);
		CU_ASSERT(fixture.batch.records.size == 0 && fixture.control.data_tail == 64);
	}
	CU_ASSERT_EQUAL(fixture.batch.malformed_samples, 2);
}

TEST(only_a_switch_out_is_a_sample)
{
	FIXTURE(fixture);
	struct {
		struct record_header header;
		struct record_switch details;
	} record = { { .flags = RECORD_SWITCH }, { .step = SWITCH_OUT } };

	REQUIRE_OK(decode_raw(&fixture, &record, sizeof(record)));
	CU_ASSERT(fixture.event.kind == EVENT_SAMPLE && fixture.event.sample.switch_out);
	record.details.step = SWITCH_IN;
	REQUIRE_OK(decode_raw(&fixture, &record, sizeof(record)));
	CU_ASSERT_EQUAL(fixture.event.kind, EVENT_SWITCH);
	REQUIRE_OK(decode_raw(&fixture, &record, sizeof(record.header)));
	CU_ASSERT_EQUAL(fixture.event.kind, EVENT_TALLY);
}
