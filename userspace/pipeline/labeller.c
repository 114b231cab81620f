#include "pipeline/labeller.h"

struct labeller {
	struct sink sink;
	struct label_set labels;
};

static struct error *consume(struct sink *sink, struct event *event)
{
	if (event->kind == EVENT_SAMPLE)
		event->sample.labels = container_of(sink, struct labeller, sink)->labels;
	return sink_consume(sink->next, event);
}

struct error *labeller_create(struct label_set labels, struct sink *next, struct sink **out)
{
	struct labeller labeller = { SINK(next, .consume = consume, .destroy = sink_free), labels };

	return sink_create(&labeller, sizeof(labeller), out);
}
