/*
 * A ring's records, through a batch and the decoder. The input is a byte for the kind of ring, and
 * then the records. A malformed one may be counted as lost, but must not cause an error.
 */
#include "sampler/decoder.h"
#include "tests/fuzz/support.h"

#define RING_SIZE 8192
#define STACK_SIZE 64

static void check_sample(const struct sample *sample, uint32_t counter_count)
{
	assert(sample->counter + max_u64(sample->group_size, 1) <= counter_count);
	assert(sample->kernel_depth <= sample->depth && sample->truncation < TRUNCATION_COUNT);
	fuzz_touch(sample->addresses, sample->depth * sizeof(uint64_t));
	fuzz_touch(sample->group_periods, sample->group_size * sizeof(uint64_t));
	if (sample->copy)
		fuzz_touch(sample->copy->bytes, sample->copy->size);
	fuzz_reached();
}

/* The kernel's own framing can be trusted: whole records, each a multiple of 8 bytes. */
static size_t whole_records(const uint8_t *data, size_t size)
{
	struct perf_event_header header;
	size_t end = 0;

	for (; end + sizeof(header) <= size; end += header.size) {
		memcpy(&header, data + end, sizeof(header));
		if (!header.size || header.size % 8 || header.size > size - end)
			break;
	}
	return end;
}

static void decode_batch(const struct batch *batch, struct plan *plan)
{
	CLEANUP(decoder_deinit) struct decoder decoder;
	struct event_set events = { .plan = plan };

	for (uint32_t i = 0; i < plan->counters.requests.count; i++)
		hash_map_insert(&events.counter_by_id, i)->number = i;
	decoder_init(&decoder, &events);
	for (size_t i = 0; i < batch->offsets.count; i++) {
		const struct batch_record *at = batch_record_at(batch, i);
		/* In a block of its own, the sanitizer sees a read past the record. */
		cleanup_free struct batch_record *record = malloc(sizeof(*at) + at->size);
		struct event event;
		bool is_event;

		memcpy(record, at, sizeof(*at) + at->size);
		decoder_time(&decoder, record);
		fuzz_require(decoder_decode(&decoder, record, &event, &is_event));
		if (is_event && event.kind == EVENT_SAMPLE)
			check_sample(&event.sample, plan->counters.requests.count);
		if (is_event && event.kind == EVENT_NAME)
			fuzz_touch_text(event.name.text);
		if (is_event && event.kind == EVENT_MAPPING)
			fuzz_touch_text(event.mapping.path);
	}
	hash_map_deinit(&events.counter_by_id);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static uint8_t bytes[RING_SIZE];

	if (!size || size > RING_SIZE)
		return 0;
	/* The records straddle the ring's end. */
	struct perf_event_mmap_page control = { .data_tail = RING_SIZE - 64 };
	struct ring ring = { -1, data[0] % 3, &control, bytes, RING_SIZE };
	struct batch_limits limits = { RING_SIZE, RING_SIZE, STACK_SIZE, 0, data[0] };
	struct sampler_options options = {};
	CLEANUP(plan_deinit) struct plan plan = { .options = &options, .cgroup_fd = -1 };
	CLEANUP(batch_deinit) struct batch batch = {};

	plan.uses_bpf = ring.content == RING_BPF_SAMPLES;
	fuzz_require(counter_list_parse(&plan.counters, "cpu-clock,{task-clock,page-faults}:S"));
	control.data_head = control.data_tail + whole_records(data + 1, size - 1);
	for (size_t i = 0; i < size - 1; i++)
		bytes[(control.data_tail + i) % RING_SIZE] = data[1 + i];
	batch_take_ring(&batch, &ring, &limits);
	decode_batch(&batch, &plan);
	return 0;
}
