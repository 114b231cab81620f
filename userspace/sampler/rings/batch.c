#include "sampler/rings/batch.h"

#include <limits.h>
#include <string.h>

#include "bpf/abi/sampler.h"

#define LARGEST_SIDE_BAND_RECORD (PATH_MAX + 256)

static struct batch_record *add_record(struct batch *batch, const struct ring *ring, size_t size)
{
	size_t offset = batch->records.size;
	struct batch_record *record =
		vector_reserve(&batch->offsets, batch->offsets.count + 1)
			? buffer_extend(&batch->records, sizeof(*record) + align_up(size, 8))
			: NULL;

	batch->records.failed = false;
	if (!record)
		return NULL;
	batch->offsets.items[batch->offsets.count++] = offset;
	*record = (struct batch_record){ .size = size, .content = ring->content };
	return record;
}

static struct batch_record *take_bytes(struct batch *batch, const struct ring *ring,
				       uint64_t position, size_t size)
{
	struct batch_record *record = add_record(batch, ring, size);

	if (record)
		ring_copy(ring, position, record + 1, size);
	return record;
}

/* The ring's record is a header, a 32-bit size, the program's bytes, and 0 to 7 of padding. */
static bool take_bpf_sample(struct batch *batch, const struct ring *ring, uint64_t position,
			    size_t size)
{
	size_t prefix = min_u64(sizeof(struct perf_event_header) + sizeof(uint32_t), size);
	const struct batch_record *record =
		take_bytes(batch, ring, position + prefix, size - prefix);

	if (record && record->size >= sizeof(struct record_header))
		batch->has_urgent_records |=
			((const struct record_header *)(record + 1))->end == END_COPY;
	return record;
}

/* The kernel reserves the whole of sample_stack_user, and says after it how much it filled. */
static bool take_kernel_sample(struct batch *batch, const struct ring *ring, uint64_t position,
			       size_t size, const struct batch_limits *limits)
{
	size_t tail_size = sizeof(uint64_t) + limits->stack_trailer;
	size_t head_size = size - tail_size - limits->stack_size;
	uint64_t reserved = 0;
	uint64_t filled;

	if (limits->stack_size && size >= limits->stack_size + tail_size + 16)
		ring_copy(ring, position + head_size - sizeof(reserved), &reserved,
			  sizeof(reserved));
	if (!reserved || reserved != limits->stack_size)
		return take_bytes(batch, ring, position, size);
	ring_copy(ring, position + size - tail_size, &filled, sizeof(filled));

	uint64_t used = min_u64(filled, min_u64(reserved, limits->stack_limit));
	uint64_t kept = align_up(max_u64(used, 1), 8);
	struct batch_record *record = add_record(batch, ring, head_size + kept + tail_size);

	if (!record)
		return false;
	uint8_t *out = (uint8_t *)(record + 1);

	ring_copy(ring, position, out, head_size + kept);
	ring_copy(ring, position + size - tail_size, out + head_size + kept, tail_size);
	memcpy(out + head_size - sizeof(kept), &kept, sizeof(kept));
	memcpy(out + head_size + kept, &used, sizeof(used));
	((struct perf_event_header *)out)->size = record->size;
	record->is_shortened = used < filled;
	return true;
}

/* The kernel tells of a loss only with the next record that fits, which may be much later. */
static bool is_nearly_full(const struct ring *ring, uint64_t tail, uint64_t head)
{
	return ring->content == RING_SIDE_BAND &&
	       head - tail + min_u64(LARGEST_SIDE_BAND_RECORD, ring->size / 2) > ring->size;
}

static void take_record(struct batch *batch, const struct ring *ring, uint64_t position,
			struct perf_event_header header, const struct batch_limits *limits)
{
	size_t used = batch->records.size;

	if (header.type == PERF_RECORD_SAMPLE) {
		bool is_taken =
			used < limits->sample_room &&
			(ring->content == RING_BPF_SAMPLES
				 ? take_bpf_sample(batch, ring, position, header.size)
				 : take_kernel_sample(batch, ring, position, header.size, limits));

		batch->dropped_samples += !is_taken;
	} else if (ring->content != RING_BPF_SAMPLES) { /* the program counts its own losses */
		struct batch_record *record =
			used < limits->side_band_room
				? take_bytes(batch, ring, position, header.size)
				: NULL;

		batch->has_urgent_records = true;
		batch->dropped_side_band += !record;
		if (record)
			record->may_precede_gap =
				is_nearly_full(ring, ring_tail(ring), position + header.size);
	}
}

void batch_take_ring(struct batch *batch, struct ring *ring, const struct batch_limits *limits)
{
	uint64_t head = ring_head(ring);
	uint64_t tail = ring_tail(ring);
	struct perf_event_header header;

	if (head == tail)
		return;
	for (uint64_t position = tail; position < head; position += header.size) {
		ring_copy(ring, position, &header, sizeof(header));
		/* There is no telling where the next record starts, so give up on the rest. */
		if (header.size < sizeof(header) || header.size > head - position) {
			batch->dropped_side_band += ring->content == RING_SIDE_BAND;
			batch->malformed_samples += ring->content != RING_SIDE_BAND;
			break;
		}
		take_record(batch, ring, position, header, limits);
	}
	ring_release(ring, head);
	/* It may have filled up while we read. */
	batch->has_gap |= is_nearly_full(ring, tail, ring_head(ring));
}

void batch_deinit(struct batch *batch)
{
	buffer_deinit(&batch->records);
	vector_deinit(&batch->offsets);
}
