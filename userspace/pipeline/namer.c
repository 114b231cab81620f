#include "pipeline/namer.h"

#define LIVE_STACK_BUDGET (4 << 20)
#define REPLAY_STACK_BUDGET (24 << 20)

struct namer {
	struct sink sink;
	struct symbolizer *symbolizer;
	struct stack_table stacks;
	VECTOR(uint32_t) site_ids;
	VECTOR(const struct mapping *) mappings;
};

static struct error *name_sample(struct namer *namer, struct event *event)
{
	struct sample *sample = &event->sample;
	uint32_t kernel_depth = sample->kernel_depth;

	assert(kernel_depth <= sample->depth && !sample->copy);
	TRY_ALLOC(vector_reserve(&namer->site_ids, sample->depth + 1));
	TRY_ALLOC(vector_reserve(&namer->mappings, sample->depth + 1));

	const struct site_table *sites = symbolizer_reserve_sites(namer->symbolizer, sample->depth);
	const struct mapping **mappings = namer->mappings.items;
	uint32_t *ids = namer->site_ids.items;
	unsigned int flaws = sample->depth ? 0 : FLAW_UNNAMED;

	if (kernel_depth)
		flaws |= symbolizer_resolve(namer->symbolizer, KERNEL_PID, event->time,
					    sample->addresses, kernel_depth, ids, mappings);
	if (sample->depth > kernel_depth)
		flaws |= symbolizer_resolve(namer->symbolizer, event->pid, event->time,
					    sample->addresses + kernel_depth,
					    sample->depth - kernel_depth, ids + kernel_depth,
					    mappings + kernel_depth);
	sample->stack = (struct stack){ ids, sites, &namer->stacks, !(flaws & FLAW_UNNAMED) };
	sample->mappings = mappings;
	sample->flags |= flaws & FLAW_AMBIGUOUS ? SAMPLE_AMBIGUOUS : 0;
	return NULL;
}

static struct error *namer_consume(struct sink *sink, struct event *event)
{
	if (event->kind == EVENT_SAMPLE)
		TRY(name_sample(container_of(sink, struct namer, sink), event));
	return sink_consume(sink->next, event);
}

static void namer_destroy(struct sink *sink)
{
	struct namer *namer = container_of(sink, struct namer, sink);

	stack_table_deinit(&namer->stacks);
	vector_deinit(&namer->site_ids);
	vector_deinit(&namer->mappings);
	free(namer);
}

struct error *namer_create(struct symbolizer *symbolizer, bool is_live, struct sink *next,
			   struct sink **out)
{
	struct namer namer = {
		.sink = SINK(next, .consume = namer_consume, .destroy = namer_destroy),
		.symbolizer = symbolizer,
		.stacks.budget = is_live ? LIVE_STACK_BUDGET : REPLAY_STACK_BUDGET,
	};

	return sink_create(&namer, sizeof(namer), out);
}
