/* The records that one pass took out of the rings, stripped of the room that they did not use. */
#pragma once

#include "common/buffer.h"
#include "common/vector.h"
#include "sampler/rings/ring.h"

/* Followed by a perf record, or for RING_BPF_SAMPLES by what the program wrote. 8-byte aligned. */
struct batch_record {
	uint32_t size; /* of what follows, which is then padded to 8 bytes */
	uint16_t content;
	bool is_shortened;
	bool may_precede_gap; /* it left too little room in its ring for the next */
} __attribute__((aligned(8)));

struct batch {
	struct batch *next;
	uint64_t start_time;  /* what was written earlier is in this batch or one before */
	uint64_t latest_time; /* for the consumer's use */
	uint64_t dropped_samples;
	uint64_t dropped_side_band;
	uint64_t malformed_samples;
	bool has_gap; /* a side-band ring was so full that the kernel may have dropped records */
	bool has_urgent_records; /* side-band records or stack copies, which lose value with time */
	struct buffer records;
	u32_vector offsets; /* of each record, so that a reader's cache misses can overlap */
};

struct batch_limits {
	size_t sample_room;     /* samples are dropped once the batch is this large */
	size_t side_band_room;  /* likewise, and larger */
	uint32_t stack_size;    /* sample_stack_user, or 0 */
	uint32_t stack_trailer; /* the bytes of a sample that follow its stack's dyn_size */
	uint32_t stack_limit;   /* longer copies are cut */
};

/* Empties the ring into the batch. What does not fit, in the limits or in memory, is counted. */
void batch_take_ring(struct batch *batch, struct ring *ring, const struct batch_limits *limits);
void batch_deinit(struct batch *batch);

static inline const struct batch_record *batch_record_at(const struct batch *batch, size_t index)
{
	assert(index < batch->offsets.count);
	return (const void *)(batch->records.data + batch->offsets.items[index]);
}
