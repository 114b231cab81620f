/* Turns the records of a batch, from either back end, into events. */
#pragma once

#include "events/record.h"
#include "sampler/event_set.h"

struct decoder {
	const struct event_set *events;
	int own_pid;
	struct perf_event_attr attrs[MAX_COUNTERS];
	uint8_t group_sizes[MAX_COUNTERS]; /* by leader; 0 unless the group is read together */
	struct perf_event_attr side_band_attr;
	struct event
		blank_sample; /* compilers copy a struct of this size faster than they zero it */
	struct perf_record_decoder kernel;
	struct stack_copy copy;
	struct managed_stack managed;
	struct managed_stack thread_labels;
	struct frame_position positions[WALKER_NATIVE_FRAMES];
	uint64_t addresses[SAMPLER_KERNEL_FRAMES + SAMPLER_USER_FRAMES];
	uint64_t group_periods[MAX_COUNTERS];
	struct hash_map last_values; /* of the counters in groups that the kernel reads */
};

void decoder_init(struct decoder *decoder, const struct event_set *events);
void decoder_deinit(struct decoder *decoder);

uint64_t decoder_time(const struct decoder *decoder, const struct batch_record *record);
/*
 * Clears `is_event` if the stream has no use for the record. A malformed record becomes a tally, so
 * this fails only if memory runs out. The event borrows from the record, until the next call.
 */
struct error *decoder_decode(struct decoder *decoder, const struct batch_record *record,
			     struct event *event, bool *is_event);
/* Its stack copy is still empty, and borrows from `thread`. */
void decoder_decode_waiting(struct decoder *decoder, const struct record_waiting *thread,
			    struct event *event);
