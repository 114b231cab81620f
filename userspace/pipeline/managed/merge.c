#include "pipeline/managed/merge.h"

struct merge {
	struct managed_process *process;
	const struct sample *sample;
	const struct managed_frame *next;
	const struct managed_frame *end;
	const struct managed_frame *call_end; /* the outermost frame of the next call */
	int surplus;                          /* evaluators, less calls that have no anchor */
	u64_vector *out;
};

static void find_call_end(struct merge *merge)
{
	merge->call_end = merge->next;
	while (merge->call_end + 1 < merge->end && !(merge->call_end->flags & MANAGED_ENDS_CALL))
		merge->call_end++;
}

static struct error *add_call(struct merge *merge)
{
	for (; merge->next <= merge->call_end; merge->next++) {
		struct managed_frame frame = *merge->next;

		/* The bytes that name a frame come only once, wherever in a call it lies. */
		frame.flags &= ~MANAGED_ENDS_CALL;
		if (!(frame.flags & MANAGED_IS_MARKER))
			TRY(managed_process_add_frame(merge->process, &frame, merge->out));
	}
	find_call_end(merge);
	return NULL;
}

static bool is_evaluator(const struct merge *merge, uint32_t index)
{
	const struct stack_reader *reader = merge->process->reader;
	const uint64_t *frame = &merge->sample->addresses[index];
	const void *state = merge->process->state;

	return reader->is_evaluator && reader->is_evaluator(state, *frame) &&
	       !(reader->resumes_call &&
		 reader->resumes_call(state, frame + 1, merge->sample->depth - index - 1));
}

bool has_evaluator(const struct managed_process *process, const struct sample *sample)
{
	for (uint32_t i = sample->kernel_depth; process->reader->is_evaluator && i < sample->depth;
	     i++) {
		if (process->reader->is_evaluator(process->state, sample->addresses[i]))
			return true;
	}
	return false;
}

/*
 * An evaluator may not have pushed its first frame yet, or a frame may be waiting for its
 * evaluator. Both happen at the leaf, so where both stacks are whole they are lined up by the root.
 */
static int count_surplus(const struct merge *merge)
{
	int surplus = 0;

	for (uint32_t i = merge->sample->kernel_depth; i < merge->sample->depth; i++)
		surplus += is_evaluator(merge, i);
	for (const struct managed_frame *frame = merge->next; frame < merge->end; frame++)
		surplus -= (frame->flags & MANAGED_ENDS_CALL || frame + 1 == merge->end) &&
			   !frame->anchor;
	return surplus;
}

/* Whether a stack address lies in the native frame at `index`, or in one that it called. */
static bool is_within(const struct sample *sample, uint32_t index, uint64_t anchor)
{
	uint32_t caller = index - sample->kernel_depth + 1;

	if (caller > sample->position_count)
		return false;
	return caller < sample->position_count && index + 1 < sample->depth
		       ? anchor < sample->positions[caller].sp
		       : anchor == sample->positions[caller - 1].sp;
}

static struct error *add_native_frame(struct merge *merge, uint32_t index)
{
	const struct sample *sample = merge->sample;
	bool has_call = merge->next < merge->end;
	int unanchored = 0; /* the calls without an anchor that this frame holds */
	/* In a very deep stack only the first frames have positions. */
	bool is_placed =
		index - sample->kernel_depth + (index + 1 < sample->depth) < sample->position_count;

	if (!(has_call && merge->call_end->flags & MANAGED_REPLACES &&
	      is_within(sample, index, merge->call_end->anchor)))
		TRY_ALLOC(vector_push(merge->out, sample->addresses[index]));
	if (has_call && !merge->call_end->anchor && is_evaluator(merge, index)) {
		unanchored = 1 - merge->surplus;
		merge->surplus = merge->surplus > 0 ? merge->surplus - 1 : 0;
	}
	if (has_call && merge->call_end->anchor && !is_placed)
		unanchored = is_evaluator(merge, index);
	while (merge->next < merge->end &&
	       (merge->call_end->anchor && is_placed
			? is_within(sample, index, merge->call_end->anchor)
			: unanchored-- > 0))
		TRY(add_call(merge));
	return NULL;
}

/* Where the frames of the sampled native stack end. */
static const struct managed_frame *end_of_stack(const struct managed_stack *managed)
{
	const struct managed_frame *frame = managed->frames;

	while (frame < managed->frames + managed->count && !(frame->flags & MANAGED_LEAVES_STACK))
		frame++;
	return frame;
}

struct error *merge_frames(struct managed_process *process, const struct managed_stack *managed,
			   struct sample *sample, u64_vector *addresses)
{
	struct merge merge = { process, sample, managed->frames, end_of_stack(managed),
			       .out = addresses };
	uint32_t index = 0;

	TRY(managed_process_begin_stack(process, cursor_over(managed->kept, managed->kept_size)));
	find_call_end(&merge);
	if (managed->is_whole && !sample->truncation)
		merge.surplus = count_surplus(&merge);
	for (addresses->count = 0; index < sample->kernel_depth; index++)
		TRY_ALLOC(vector_push(addresses, sample->addresses[index]));
	/* Past the last call that a failed walker found, native frames would hide what is missing.
	 */
	for (; index < sample->depth && (managed->is_whole || merge.next < merge.end); index++)
		TRY(add_native_frame(&merge, index));
	/* The native stack was cut, or shows no evaluator. The outer calls are still worth having.
	 */
	if (!sample->truncation && (!managed->is_whole || merge.next < merge.end))
		sample->truncation = TRUNCATION_MANAGED;
	merge.end = managed->frames + managed->count;
	for (find_call_end(&merge); merge.next < merge.end;)
		TRY(add_call(&merge));
	if (sample->depth > sample->kernel_depth && addresses->count > sample->kernel_depth &&
	    addresses->items[sample->kernel_depth] != sample->addresses[sample->kernel_depth])
		sample->precise_address = 0;
	sample->addresses = addresses->items;
	sample->depth = addresses->count;
	return NULL;
}
