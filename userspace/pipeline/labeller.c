#include "pipeline/labeller.h"

struct labeller {
	struct sink sink;
	struct label_set labels;
	struct buffer merged;
};

static struct error *consume(struct sink *sink, struct event *event)
{
	struct labeller *labeller = container_of(sink, struct labeller, sink);

	if (event->kind != EVENT_SAMPLE)
		return sink_consume(sink->next, event);
	struct label_set own = event->sample.labels;

	event->sample.labels = labeller->labels;
	if (!own.size)
		return sink_consume(sink->next, event);
	labeller->merged.size = 0;
	buffer_append(&labeller->merged, labeller->labels.bytes, labeller->labels.size);
	/* What does not fit in a set is left out. */
	for (struct label label; label_set_next(&own, &label);)
		error_destroy(label_set_put(&labeller->merged, label));
	TRY_ALLOC(!labeller->merged.failed);
	event->sample.labels = (struct label_set){ labeller->merged.data, labeller->merged.size };
	return sink_consume(sink->next, event);
}

static void destroy(struct sink *sink)
{
	buffer_deinit(&container_of(sink, struct labeller, sink)->merged);
	sink_free(sink);
}

struct error *labeller_create(struct label_set labels, struct sink *next, struct sink **out)
{
	struct labeller labeller = { SINK(next, .consume = consume, .destroy = destroy), labels };

	return sink_create(&labeller, sizeof(labeller), out);
}
