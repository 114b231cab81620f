#include "pipeline/target_notices.h"

struct target_notices {
	struct sink sink;
	struct targets *targets;
	uint64_t time;
};

static struct error *send_notice(void *context, int pid, const char *text)
{
	struct target_notices *stage = context;

	return sink_notice(stage->sink.next, stage->time, pid, "%s", text);
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct target_notices *stage = container_of(sink, struct target_notices, sink);

	if (event->kind == EVENT_ROUND) {
		stage->time = event->time;
		TRY(targets_flush_notices(stage->targets, false, send_notice, stage));
	}
	return sink_consume(sink->next, event);
}

static struct error *finish(struct sink *sink)
{
	struct target_notices *stage = container_of(sink, struct target_notices, sink);

	return targets_flush_notices(stage->targets, true, send_notice, stage);
}

struct error *target_notices_create(struct targets *targets, struct sink *next, struct sink **out)
{
	struct target_notices stage = {
		.sink = SINK(next, .consume = consume, .finish = finish, .destroy = sink_free),
		.targets = targets,
	};

	return sink_create(&stage, sizeof(stage), out);
}
