#include "stream/copy.h"

#include <string.h>

#include "bpf/abi/go_thread.h"

/* Lays out a payload: first with no base, to measure it, and then to fill it. */
struct packer {
	char *base;
	size_t size;
};

static void *pack(struct packer *packer, const void *data, size_t size)
{
	size_t offset = packer->size;

	if (!data)
		return NULL;
	packer->size += align_up(size, sizeof(uint64_t));
	return packer->base ? memcpy(packer->base + offset, data, size) : NULL;
}

#define PACK_ARRAY(packer, items, count) ((items) = pack(packer, items, (count) * sizeof(*(items))))

static const char *pack_string(struct packer *packer, const char *text)
{
	return pack(packer, text, text ? strlen(text) + 1 : 0);
}

static const struct stack_copy *pack_stack_copy(struct packer *packer, struct stack_copy copy)
{
	assert(!copy.waiting);
	PACK_ARRAY(packer, copy.bytes, copy.size + copy.other_size);
	PACK_ARRAY(packer, copy.go_thread, 1);
	return pack(packer, &copy, sizeof(copy));
}

static const struct managed_stack *pack_walk(struct packer *packer, struct managed_stack walk)
{
	PACK_ARRAY(packer, walk.frames, walk.count);
	walk.kept = pack(packer, walk.kept, walk.kept_size);
	return pack(packer, &walk, sizeof(walk));
}

static void pack_sample(struct packer *packer, struct sample *sample)
{
	assert(!sample->detail && !sample->switch_out && !sample->stack.sites);
	PACK_ARRAY(packer, sample->addresses, sample->depth);
	PACK_ARRAY(packer, sample->positions, sample->position_count);
	PACK_ARRAY(packer, sample->group_periods, sample->group_size);
	PACK_ARRAY(packer, sample->branches, sample->branch_count);
	sample->labels.bytes = pack(packer, sample->labels.bytes, sample->labels.size);
	sample->raw = pack(packer, sample->raw, sample->raw_size);
	if (sample->copy)
		sample->copy = pack_stack_copy(packer, *sample->copy);
	if (sample->managed)
		sample->managed = pack_walk(packer, *sample->managed);
	if (sample->thread_labels)
		sample->thread_labels = pack_walk(packer, *sample->thread_labels);
}

static void pack_event(struct packer *packer, struct event *event)
{
	switch (event->kind) {
	case EVENT_SAMPLE:
		pack_sample(packer, &event->sample);
		break;
	case EVENT_NAME:
		event->name.text = pack_string(packer, event->name.text);
		break;
	case EVENT_MAPPING:
		assert(!event->mapping.module);
		event->mapping.path = pack_string(packer, event->mapping.path);
		break;
	case EVENT_CODE_LOAD:
		assert(!event->code.lines && !event->code.unwind_data);
		event->code.name = pack_string(packer, event->code.name);
		event->code.variant = pack_string(packer, event->code.variant);
		event->code.bytes = pack(packer, event->code.bytes, event->code.size);
		break;
	case EVENT_RUNTIME:
		event->runtime.name = pack_string(packer, event->runtime.name);
		event->runtime.detail =
			pack(packer, event->runtime.detail, event->runtime.detail_size);
		break;
	default:
		break;
	}
}

size_t event_payload_size(const struct event *event)
{
	struct packer packer = {};
	struct event scratch = *event;

	pack_event(&packer, &scratch);
	return packer.size;
}

void event_copy(struct event *copy, void *payload, const struct event *event)
{
	*copy = *event;
	pack_event(&(struct packer){ payload }, copy);
}
