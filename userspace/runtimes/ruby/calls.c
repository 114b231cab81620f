/*
 * Gives each control frame its place among the native ones. Ruby records no native address, so the
 * two stacks are matched from the root: each run of Ruby frames has one call of vm_exec().
 */
#include "runtimes/ruby/frames.h"
#include "stream/event.h"

/* Counts against code before a C function, which only a tail call from it can have reached. */
#define BACKWARD_DISTANCE (1 << 20)

/* Indices count from the leaf, and -1 is none. */
struct native_stack {
	const struct ruby_layout *layout;
	const uint64_t *addresses;
	int count;
};

static bool lies_in(const struct native_stack *stack, int index, struct extent extent)
{
	return extent_holds(extent, stack->addresses[index]);
}

/* The first frame in an extent among those that `index` called. */
static int next_in(const struct native_stack *stack, int index, struct extent extent)
{
	do
		index--;
	while (index >= 0 && !lies_in(stack, index, extent));
	return index;
}

static int innermost_in_ruby(const struct native_stack *stack, int outermost)
{
	int index = 0;

	while (index < outermost && !lies_in(stack, index, stack->layout->image))
		index++;
	return index;
}

/* Where an extension's function, which the frame at `place` led to, has called back into Ruby. */
static int after_extension(const struct native_stack *stack, int place, uint64_t function)
{
	const struct ruby_layout *layout = stack->layout;
	uint64_t least = UINT64_MAX;
	int nearest = -1;

	if (extent_holds(layout->image, function))
		return place;
	for (int i = place - 1; i >= 0 && !lies_in(stack, i, layout->evaluator); i--) {
		uint64_t address = stack->addresses[i];
		uint64_t distance = address >= function ? address - function
							: function - address + BACKWARD_DISTANCE;

		if (distance < least && !lies_in(stack, i, layout->image)) {
			least = distance;
			nearest = i;
		}
	}
	int callback = next_in(stack, nearest, layout->image);

	return callback >= 0 ? callback : place;
}

/* How many of the outermost runs have lost their evaluators with the root of the native stack. */
static int count_lost_runs(const struct native_stack *stack, const struct managed_frame *frames,
			   uint32_t count)
{
	int lost = 0;

	for (uint32_t i = 0; i < count; i++)
		lost += !!(frames[i].flags & RUBY_STARTS_EVALUATOR);
	for (int i = 0; i < stack->count; i++)
		lost -= lies_in(stack, i, stack->layout->evaluator);
	return lost;
}

void ruby_place_calls(const void *state, struct sample *sample, struct managed_frame *frames,
		      uint32_t count)
{
	const struct ruby_layout *layout = state;
	uint32_t depth = sample->depth - sample->kernel_depth;
	struct native_stack stack = { layout, sample->addresses + sample->kernel_depth,
				      (int)min_u64(depth, sample->position_count) };

	/* A fiber's first function has no return address. No other of Ruby's lacks a caller. */
	if (sample->truncation == TRUNCATION_BAD_FRAME && stack.count &&
	    lies_in(&stack, stack.count - 1, layout->image) &&
	    count_lost_runs(&stack, frames, count) <= 0)
		sample->truncation = TRUNCATION_NONE;

	bool is_cut =
		sample->truncation || sample->position_count < depth || !sample->managed->is_whole;
	int lost_runs = is_cut ? count_lost_runs(&stack, frames, count) : 0;
	int evaluator = stack.count;
	/* A thread or a fiber may start in C. */
	int place = is_cut ? stack.count : next_in(&stack, stack.count, layout->image);
	uint64_t calling_function = 0;

	/* If it is the control frames that were cut, the outermost evaluators have none. */
	for (; lost_runs < 0; lost_runs++)
		place = evaluator = next_in(&stack, evaluator, layout->evaluator);
	for (struct managed_frame *frame = frames + count; frame-- > frames;) {
		if (frame->flags & RUBY_STARTS_EVALUATOR && lost_runs-- <= 0) {
			evaluator = next_in(&stack, evaluator, layout->evaluator);
			/* The frame is pushed just before its evaluator is called. */
			place = evaluator >= 0 ? evaluator : innermost_in_ruby(&stack, place);
		} else if (frame->method == COLLECTOR_METHOD) {
			place = innermost_in_ruby(&stack, place);
		} else if (calling_function && place < stack.count) {
			place = after_extension(&stack, place, calling_function);
		}
		calling_function = frame->flags & RUBY_IS_C ? frame->anchor : 0;
		frame->anchor = place >= 0 && place < stack.count ? sample->positions[place].sp
								  : UINT64_MAX;
		frame->flags = (frame->flags & MANAGED_IS_MARKER) | MANAGED_ENDS_CALL;
	}
}
