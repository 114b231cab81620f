#include "pipeline/managed/announced.h"

#include "common/text.h"

static bool is_announced(const struct managed_process *process, const struct event *event,
			 uint64_t address)
{
	struct loaded_code code;

	return !range_map_find(&process->code, address) &&
	       symbolizer_find_code(process->functions->symbolizer, event->pid, event->time,
				    address, 0, &code) &&
	       text_starts_with(code.info.name, process->reader->repeated_prefix ?: "");
}

bool has_announced_frames(const struct managed_process *process, const struct event *event)
{
	for (uint32_t i = event->sample.kernel_depth; i < event->sample.depth; i++) {
		if (is_announced(process, event, event->sample.addresses[i]))
			return true;
	}
	return false;
}

static bool is_generated(const struct managed_process *process, const struct event *event,
			 uint64_t address)
{
	const struct mapping *mapping = symbolizer_find_mapping(process->functions->symbolizer,
								event->pid, event->time, address);

	return mapping && mapping->module->kind == MODULE_JIT;
}

bool has_generated_frames(const struct managed_process *process, const struct event *event)
{
	for (uint32_t i = event->sample.kernel_depth; i < event->sample.depth; i++) {
		if (is_generated(process, event, event->sample.addresses[i]))
			return true;
	}
	return false;
}

void drop_repeated_frames(const struct managed_process *process, struct event *event,
			  u64_vector *merged)
{
	const struct stack_reader *reader = process->reader;
	struct sample *sample = &event->sample;
	uint32_t depth = sample->kernel_depth;
	bool calls_evaluator = false;

	if (!reader->repeated_prefix)
		return;
	/* Most processes have announced nothing, and one look tells that. */
	bool has_announced =
		symbolizer_find_code(process->functions->symbolizer, event->pid, event->time, 0,
				     UINT64_MAX, &(struct loaded_code){});

	for (uint32_t i = depth; i < sample->depth; i++) {
		uint64_t address = merged->items[i];
		bool is_native = address < process->functions->start;
		/* A buffered jitdump names a trampoline only later, so its place has to tell. */
		bool is_repeat =
			is_native && ((has_announced && is_announced(process, event, address)) ||
				      (calls_evaluator && is_generated(process, event, address)));

		if (is_native)
			calls_evaluator = reader->is_evaluator &&
					  reader->is_evaluator(process->state, address);
		if (!is_repeat)
			merged->items[depth++] = address;
		else if (i == sample->kernel_depth)
			sample->precise_address = 0;
	}
	merged->count = sample->depth = depth;
}
