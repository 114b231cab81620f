#include "pipeline/stack_fixup.h"

#include <string.h>

struct stack_fixup {
	struct sink sink;
	struct symbolizer *symbolizer;
	struct unwinder *unwinder;
	uint32_t max_stack;
	u64_vector addresses;
};

/* Code built without frame pointers keeps data in that register, so a chain may end in junk. */
static void trim_frame_pointer_chain(struct stack_fixup *fixup, struct event *event)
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

/*
 * Whether the task is starting, replacing its program or exiting. The kernel's own samples have no
 * task flags, and no flag marks a new task's first moments, so the kernel's frames have to tell.
 */
static bool is_between_programs(struct stack_fixup *fixup, const struct event *event)
{
	static const char *const functions[] = {
		"begin_new_exec", "load_elf_binary", "schedule_tail", "ret_from_fork", "do_exit",
	};
	const struct sample *sample = &event->sample;

	if (sample->flags & SAMPLE_IN_EXEC_OR_EXIT)
		return true;
	for (uint32_t i = 0; i < sample->kernel_depth; i++) {
		const struct symbol *symbol = symbolizer_site(fixup->symbolizer, KERNEL_PID,
							      event->time, sample->addresses[i])
						      ->symbol;

		for (size_t j = 0; symbol && j < ARRAY_SIZE(functions); j++) {
			if (strcmp(symbol->name, functions[j]) == 0)
				return true;
		}
	}
	return false;
}

static struct error *stack_fixup_consume(struct sink *sink, struct event *event)
{
	struct stack_fixup *fixup = container_of(sink, struct stack_fixup, sink);
	struct sample *sample = &event->sample;

	if (event->kind != EVENT_SAMPLE)
		return sink_consume(sink->next, event);
	sample->copy = NULL;
	sample->managed = NULL;
	sample->position_count = 0;
	if (sample->truncation == TRUNCATION_FRAME_POINTER && fixup->unwinder)
		trim_frame_pointer_chain(fixup, event);
	if (sample->precise_address)
		TRY(start_at_precise_address(fixup, sample));
	/* The saved user registers then describe no stack, so nothing is missing. */
	if (sample->truncation && sample->kernel_depth &&
	    sample->depth <= sample->kernel_depth + 1 && is_between_programs(fixup, event)) {
		sample->depth = sample->kernel_depth;
		sample->truncation = TRUNCATION_NONE;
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
	struct stack_fixup fixup = {
		.sink = SINK(next, .consume = stack_fixup_consume, .destroy = stack_fixup_destroy),
		.symbolizer = symbolizer,
		.unwinder = unwinder,
		.max_stack = max_stack,
	};

	return sink_create(&fixup, sizeof(fixup), out);
}
