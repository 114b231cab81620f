#include "pipeline/namer.h"

#define LIVE_STACK_BUDGET (4 << 20)
#define REPLAY_STACK_BUDGET (24 << 20)

struct namer {
	struct sink sink;
	struct symbolizer *symbolizer;
	struct stack_table stacks;
	VECTOR(uint32_t) site_ids;
	VECTOR(const struct mapping *) mappings;
	bool is_live;
	u64_vector branch_addresses;
	struct sample branch_ends;
};

/* Its sites and mappings go in the namer's lists, from `first` on. */
static void name_addresses(struct namer *namer, const struct event *event, struct sample *sample,
			   const struct site_table *sites, size_t first)
{
	uint32_t kernel_depth = sample->kernel_depth;
	const struct mapping **mappings = namer->mappings.items + first;
	uint32_t *ids = namer->site_ids.items + first;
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
}

static void add_branch_ends(u64_vector *addresses, const struct sample *sample, bool in_kernel)
{
	for (uint32_t i = 0; i < 2 * sample->branch_count; i++) {
		uint64_t address =
			i % 2 ? sample->branches[i / 2].to : sample->branches[i / 2].from;

		if (address && ((int64_t)address < 0) == in_kernel)
			addresses->items[addresses->count++] = address;
	}
}

/* A recording holds only the mappings and names that its samples need, and branches need theirs. */
static void name_branch_ends(struct namer *namer, struct event *event)
{
	struct sample *ends = &namer->branch_ends;

	*ends = event->sample;
	namer->branch_addresses.count = 0;
	add_branch_ends(&namer->branch_addresses, ends, true);
	ends->kernel_depth = namer->branch_addresses.count;
	add_branch_ends(&namer->branch_addresses, ends, false);
	ends->depth = namer->branch_addresses.count;
	ends->addresses = namer->branch_addresses.items;
	name_addresses(namer, event, ends, ends->stack.sites, event->sample.depth);
	event->sample.branch_ends = ends;
}

static struct error *name_sample(struct namer *namer, struct event *event)
{
	struct sample *sample = &event->sample;
	size_t end_count = namer->is_live ? 2 * (size_t)sample->branch_count : 0;
	size_t count = sample->depth + end_count;

	assert(sample->kernel_depth <= sample->depth && !sample->copy);
	TRY_ALLOC(vector_reserve(&namer->site_ids, count + 1) &&
		  vector_reserve(&namer->mappings, count + 1) &&
		  vector_reserve(&namer->branch_addresses, end_count));
	name_addresses(namer, event, sample, symbolizer_reserve_sites(namer->symbolizer, count), 0);
	if (end_count)
		name_branch_ends(namer, event);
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
	vector_deinit(&namer->branch_addresses);
	free(namer);
}

struct error *namer_create(struct symbolizer *symbolizer, bool is_live, struct sink *next,
			   struct sink **out)
{
	struct namer namer = {
		.sink = SINK(next, .consume = namer_consume, .destroy = namer_destroy),
		.symbolizer = symbolizer,
		.is_live = is_live,
		.stacks.budget = is_live ? LIVE_STACK_BUDGET : REPLAY_STACK_BUDGET,
	};

	return sink_create(&namer, sizeof(namer), out);
}
