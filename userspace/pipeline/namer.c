#include "pipeline/namer.h"

struct namer {
	struct sink sink;
	struct symbolizer *symbolizer;
	VECTOR(struct frame) frames;
};

static struct error *namer_consume(struct sink *sink, struct event *event)
{
	struct namer *namer = container_of(sink, struct namer, sink);
	struct sample *sample = &event->sample;

	if (event->kind != EVENT_SAMPLE)
		return sink_consume(sink->next, event);
	TRY_ALLOC(vector_reserve(&namer->frames, sample->depth + 1));

	struct frame *frames = namer->frames.items;
	uint32_t kernel_depth = sample->kernel_depth;

	if (kernel_depth)
		symbolizer_resolve(namer->symbolizer, KERNEL_PID, event->time, sample->addresses,
				   kernel_depth, frames);
	if (sample->depth > kernel_depth)
		symbolizer_resolve(namer->symbolizer, event->pid, event->time,
				   sample->addresses + kernel_depth, sample->depth - kernel_depth,
				   frames + kernel_depth);
	sample->frames = frames;
	return sink_consume(sink->next, event);
}

static void namer_destroy(struct sink *sink)
{
	struct namer *namer = container_of(sink, struct namer, sink);

	vector_deinit(&namer->frames);
	free(namer);
}

struct error *namer_create(struct symbolizer *symbolizer, struct sink *next, struct sink **out)
{
	static const struct sink_operations operations = {
		.consume = namer_consume,
		.destroy = namer_destroy,
	};
	struct namer *namer = malloc(sizeof(*namer));

	TRY_ALLOC(namer);
	*namer = (struct namer){ .sink = { &operations, next }, .symbolizer = symbolizer };
	*out = &namer->sink;
	return NULL;
}
