#include "profile/build/shortcut.h"

#include "common/hash.h"

/* Many runs of addresses can read as one stack, and memory must follow the stacks. */
#define KEYS_PER_STACK 4
#define SPARE_KEYS 65536

static uint64_t key_of(const struct shortcut *shortcut, const struct event *event)
{
	const struct sample *sample = &event->sample;

	if (!shortcut->symbolizer || !sample->depth || sample->truncation ||
	    sample->flags & SAMPLE_AMBIGUOUS)
		return 0;
	uint64_t user = symbolizer_names_stamp(shortcut->symbolizer, event->pid, event->time);
	uint64_t kernel = sample->kernel_depth ? symbolizer_names_stamp(shortcut->symbolizer,
									KERNEL_PID, event->time)
					       : 1;
	uint64_t hash = hash_bytes(sample->addresses, sample->depth * sizeof(uint64_t));

	if (!user || !kernel)
		return 0;
	return hash_combine(hash_combine(hash_combine(hash, user), kernel), sample->kernel_depth);
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct shortcut *shortcut = container_of(sink, struct shortcut, sink);

	shortcut->key = event->kind == EVENT_SAMPLE ? key_of(shortcut, event) : 0;
	const struct hash_entry *known =
		shortcut->key ? hash_map_find(&shortcut->stacks, shortcut->key) : NULL;

	shortcut->stack = known ? known->number : NO_STACK;
	return sink_consume(known ? shortcut->profile : sink->next, event);
}

void shortcut_init(struct shortcut *shortcut, struct sink *profile)
{
	static const struct sink_operations operations = { .consume = consume };

	*shortcut = (struct shortcut){ { &operations, NULL }, profile, .stack = NO_STACK };
}

void shortcut_reset(struct shortcut *shortcut, struct symbolizer *symbolizer)
{
	hash_map_deinit(&shortcut->stacks);
	shortcut->symbolizer = symbolizer;
	shortcut->key = 0;
	shortcut->stack = NO_STACK;
}

void shortcut_learn(struct shortcut *shortcut, const struct sample *sample, uint32_t stack,
		    size_t stack_count)
{
	if (!shortcut->key)
		return;
	for (uint32_t i = 0; i < sample->depth; i++) {
		if (!sample->frames[i].symbol || sample->frames[i].is_ambiguous)
			return;
	}
	if (shortcut->stacks.count >= SPARE_KEYS + KEYS_PER_STACK * stack_count)
		hash_map_deinit(&shortcut->stacks);
	struct hash_entry *entry = hash_map_insert(&shortcut->stacks, shortcut->key);

	if (entry)
		entry->number = stack;
}
