#include "pipeline/managed/announced.h"

#include "common/text.h"

static bool is_announced(const struct managed_process *process, const struct event *event,
			 uint64_t address)
{
	struct loaded_code code;

	return symbolizer_find_code(process->functions->symbolizer, event->pid, event->time,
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

void drop_repeated_frames(const struct managed_process *process, struct event *event,
			  u64_vector *merged)
{
	struct sample *sample = &event->sample;
	uint32_t depth = sample->kernel_depth;

	/* Most processes have announced nothing, and one look tells that. */
	if (!process->reader->repeated_prefix ||
	    !symbolizer_find_code(process->functions->symbolizer, event->pid, event->time, 0,
				  UINT64_MAX, &(struct loaded_code){}))
		return;
	for (uint32_t i = depth; i < sample->depth; i++) {
		if (!is_announced(process, event, merged->items[i]))
			merged->items[depth++] = merged->items[i];
		else if (i == sample->kernel_depth)
			sample->precise_address = 0;
	}
	merged->count = sample->depth = depth;
}
