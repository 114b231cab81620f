#include "pipeline/stack_fixup.h"

#include <string.h>

struct finisher {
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
static void judge_frame_pointers(struct finisher *finisher, struct event *event)
{
	struct sample *sample = &event->sample;

	for (uint32_t i = sample->kernel_depth + 1; i < sample->depth; i++) {
		if (i - sample->kernel_depth == finisher->max_stack) {
			sample->depth = i;
			sample->truncation = TRUNCATION_DEPTH;
		} else if (!symbolizer_find_mapping(finisher->symbolizer, event->pid, event->time,
						    sample->addresses[i])) {
			sample->depth = i;
		}
	}
	if (sample->depth > sample->kernel_depth &&
	    unwinder_rule(finisher->unwinder, event->pid, event->time,
			  sample->addresses[sample->depth - 1])
			    .kind == UNWIND_RULE_ROOT)
		sample->truncation = TRUNCATION_NONE;
}

/* Between the event and its interrupt, the CPU may even have entered or left the kernel. */
static struct error *start_at_precise_address(struct finisher *finisher, struct sample *sample)
{
	bool is_in_kernel = (int64_t)sample->precise_address < 0;
	uint32_t dropped = is_in_kernel ? sample->kernel_depth > 0 : sample->kernel_depth + 1;
	uint32_t kept = sample->depth - min_u64(dropped, sample->depth);

	TRY_ALLOC(vector_reserve(&finisher->addresses, kept + 1));
	finisher->addresses.items[0] = sample->precise_address;
	if (kept)
		memcpy(finisher->addresses.items + 1, sample->addresses + dropped,
		       kept * sizeof(uint64_t));
	sample->addresses = finisher->addresses.items;
	sample->depth = kept + 1;
	sample->kernel_depth = is_in_kernel ? max_u64(sample->kernel_depth, 1) : 0;
	sample->flags &= ~SAMPLE_IN_KERNEL_MODE;
	sample->flags |= SAMPLE_EXACT_ADDRESS | (is_in_kernel ? SAMPLE_IN_KERNEL_MODE : 0);
	return NULL;
}

static struct error *finisher_consume(struct sink *sink, struct event *event)
{
	struct finisher *finisher = container_of(sink, struct finisher, sink);

	if (event->kind == EVENT_SAMPLE) {
		if (event->sample.truncation == TRUNCATION_FRAME_POINTER)
			judge_frame_pointers(finisher, event);
		if (event->sample.precise_address)
			TRY(start_at_precise_address(finisher, &event->sample));
	}
	return sink_consume(sink->next, event);
}

static void finisher_destroy(struct sink *sink)
{
	struct finisher *finisher = container_of(sink, struct finisher, sink);

	vector_deinit(&finisher->addresses);
	free(finisher);
}

struct error *finisher_create(struct symbolizer *symbolizer, struct unwinder *unwinder,
			      uint32_t max_stack, struct sink *next, struct sink **out)
{
	static const struct sink_operations operations = {
		.consume = finisher_consume,
		.destroy = finisher_destroy,
	};
	struct finisher *finisher = malloc(sizeof(*finisher));

	TRY_ALLOC(finisher);
	*finisher = (struct finisher){ { &operations, next }, symbolizer, unwinder, max_stack, {} };
	*out = &finisher->sink;
	return NULL;
}
