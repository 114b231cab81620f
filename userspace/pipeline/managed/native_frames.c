#include "pipeline/managed/native_frames.h"

/* Frameless callees have the same frame pointer, which lies above their own part of the stack. */
static bool has_frame_at(const struct sample *sample, uint32_t index, uint64_t anchor)
{
	return sample->positions[index].fp == anchor && anchor < sample->positions[index + 1].sp;
}

struct error *replace_native_frames(struct managed_process *process,
				    const struct managed_stack *managed, struct sample *sample,
				    u64_vector *addresses)
{
	const struct managed_frame *next = managed->frames;
	const struct managed_frame *end = next + managed->count;
	uint32_t placed = min_u64(sample->position_count, sample->depth - sample->kernel_depth);

	TRY(managed_process_begin_stack(process, cursor_over(managed->kept, managed->kept_size)));
	addresses->count = 0;
	for (uint32_t i = 0; i < sample->depth; i++) {
		uint32_t index = i - sample->kernel_depth;
		uint64_t address = sample->addresses[i];
		bool is_placed = i >= sample->kernel_depth && index + 1 < placed;

		while (is_placed && next < end && next->anchor < sample->positions[index].sp)
			next++;
		/* What earlier calls have left in another program's frame can look like one. */
		if (is_placed && next < end && has_frame_at(sample, index, next->anchor) &&
		    range_map_find(&process->code, address)) {
			struct managed_frame frame = *next++;

			frame.anchor = address;
			TRY(managed_process_add_frame(process, &frame, addresses));
			if (!i)
				sample->compiled_address = address;
			if (!index)
				sample->precise_address = 0;
		} else if (next < end || managed->is_whole) {
			TRY_ALLOC(vector_push(addresses, address));
		}
	}
	if (!managed->is_whole && !sample->truncation)
		sample->truncation = TRUNCATION_MANAGED;
	sample->addresses = addresses->items;
	sample->depth = addresses->count;
	return NULL;
}
