#include "pipeline/stack_fixup.h"

#include <string.h>

struct stack_fixup {
	struct sink sink;
	struct symbolizer *symbolizer;
	struct unwinder *unwinder;
	uint32_t max_stack;
	u64_vector addresses;
};

/*
 * Code built without frame pointers keeps data in the register, so the chain may run on
 * into junk.
 */
static void judge_frame_pointers(struct stack_fixup *fixup, struct event *event)
{
	struct sample *sample = &event->sample;

	for (uint32_t i = sample->kernel_depth + 1; i < sample->depth; i++) {
		if (i - sample->kernel_depth == fixup->max_stack) {
			sample->depth = i;
			sample->truncation = TRUNCATION_DEPTH;
		} else if (!symbolizer_find_mapping(fixup->symbolizer, event->pid, event->time,
						    sample->addresses[i])) {
			sample->depth = i;
		}
	}
	if (sample->depth > sample->kernel_depth &&
	    unwinder_rule(fixup->unwinder, event->pid, event->time,
			  sample->addresses[sample->depth - 1])
			    .kind == UNWIND_RULE_ROOT)
		sample->truncation = TRUNCATION_NONE;
}

/* Between the event and its interrupt, the CPU may even have entered or left the kernel. */
static struct error *start_at_precise_address(struct stack_fixup *fixup, struct sample *sample)
{
	bool is_in_kernel = (int64_t)sample->precise_address < 0;
	uint32_t dropped = is_in_kernel ? sample->kernel_depth > 0 : sample->kernel_depth + 1;
	uint32_t kept = sample->depth - min_u64(dropped, sample->depth);

	TRY_ALLOC(vector_reserve(&fixup->addresses, kept + 1));
	fixup->addresses.items[0] = sample->precise_address;
	if (kept)
		memcpy(fixup->addresses.items + 1, sample->addresses + dropped,
		       kept * sizeof(uint64_t));
	sample->addresses = fixup->addresses.items;
	sample->depth = kept + 1;
	sample->kernel_depth = is_in_kernel ? max_u64(sample->kernel_depth, 1) : 0;
	sample->flags &= ~SAMPLE_IN_KERNEL_MODE;
	sample->flags |= SAMPLE_EXACT_ADDRESS | (is_in_kernel ? SAMPLE_IN_KERNEL_MODE : 0);
	return NULL;
}

static struct error *stack_fixup_consume(struct sink *sink, struct event *event)
{
	struct stack_fixup *fixup = container_of(sink, struct stack_fixup, sink);

	if (event->kind == EVENT_SAMPLE) {
		if (event->sample.truncation == TRUNCATION_FRAME_POINTER)
			judge_frame_pointers(fixup, event);
		if (event->sample.precise_address)
			TRY(start_at_precise_address(fixup, &event->sample));
	}
	return sink_consume(sink->next, event);
}

static void stack_fixup_destroy(struct sink *sink)
{
	struct stack_fixup *fixup = container_of(sink, struct stack_fixup, sink);

	vector_deinit(&fixup->addresses);
	free(fixup);
}

struct error *stack_fixup_create(struct symbolizer *symbolizer, struct unwinder *unwinder,
				 uint32_t max_stack, struct sink *next, struct sink **out)
{
	static const struct sink_operations operations = {
		.consume = stack_fixup_consume,
		.destroy = stack_fixup_destroy,
	};
	struct stack_fixup *fixup = malloc(sizeof(*fixup));

	TRY_ALLOC(fixup);
	*fixup = (struct stack_fixup){ { &operations, next }, symbolizer, unwinder, max_stack, {} };
	*out = &fixup->sink;
	return NULL;
}
