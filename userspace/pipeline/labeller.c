#include "pipeline/labeller.h"

#include "stream/known_labels.h"

struct labeller {
	struct sink sink;
	struct label_set labels;
	struct service_table *services;
	struct buffer merged;
	bool has_reported_cap;
	struct replay_labels *replay; /* or NULL; with it, the stage owns `services` */
};

static struct labeller *labeller_of(struct sink *sink)
{
	return container_of(sink, struct labeller, sink);
}

/* False if one of them did not fit. */
static bool add_own_labels(struct buffer *merged, struct label_set own)
{
	char key[LABEL_KEY_LIMIT + 1];
	bool has_room = true;

	for (struct label label; label_set_next(&own, &label);) {
		if (label_key_is_reserved(label.key)) {
			snprintf(key, sizeof(key), RENAMED_PREFIX "%s", label.key);
			label.key = key;
		}
		has_room &= label_set_try_put(merged, label);
	}
	return has_room;
}

static struct error *label_sample(struct labeller *labeller, struct event *event)
{
	struct buffer *merged = &labeller->merged;
	struct label_set own = event->sample.labels;
	struct process_labels process = {};

	if (labeller->services)
		TRY(service_table_find(labeller->services, event, &process));
	event->sample.service = process.service;
	merged->size = 0;
	buffer_append(merged, process.set.bytes, process.set.size);
	buffer_append(merged, labeller->labels.bytes, labeller->labels.size);

	bool has_room = !own.size || add_own_labels(merged, own);

	TRY_ALLOC(!merged->failed);
	event->sample.labels = (struct label_set){ merged->data, merged->size };
	if (has_room || labeller->has_reported_cap)
		return NULL;
	labeller->has_reported_cap = true;
	return sink_notice(
		labeller->sink.next, event->time, event->pid,
		"some labels of pid %d, and maybe of others, are left out, since those of "
		"one sample can take at most %d bytes",
		event->pid, LABEL_SET_LIMIT);
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct labeller *labeller = labeller_of(sink);

	if (event->kind == EVENT_SAMPLE)
		TRY(label_sample(labeller, event));
	else if (labeller->services)
		TRY(service_table_follow(labeller->services, event));
	return sink_consume(sink->next, event);
}

static void destroy(struct sink *sink)
{
	struct labeller *labeller = labeller_of(sink);

	if (labeller->replay)
		service_table_destroy(labeller->services);
	buffer_deinit(&labeller->merged);
	sink_free(sink);
}

struct error *labeller_create(struct label_set labels, struct service_table *services,
			      struct sink *next, struct sink **out)
{
	struct labeller labeller = { SINK(next, .consume = consume, .destroy = destroy), labels,
				     services };

	return sink_create(&labeller, sizeof(labeller), out);
}

static struct error *begin_replay(struct sink *sink, const struct stream_info *info)
{
	struct service_options options = { .host = info->hostname, .labels_every_process = true };

	return service_table_create(&options, &labeller_of(sink)->services);
}

static struct error *complete_labels(struct labeller *labeller, struct event *event)
{
	struct buffer *merged = &labeller->merged;
	struct label_set stored = event->sample.labels;
	bool has_service = *label_set_find(stored, SERVICE_LABEL).text;
	struct process_labels process = {};

	labeller->replay->lacked_service |= !has_service;
	if (!has_service || !*label_set_find(stored, HOST_LABEL).text)
		TRY(service_table_find(labeller->services, event, &process));
	merged->size = 0;
	buffer_append(merged, stored.bytes, stored.size);
	for (struct label label; label_set_next(&process.set, &label);) {
		if (!*label_set_find(stored, label.key).text)
			label_set_try_put(merged, label);
	}
	if (labeller->replay->folder && !*label_set_find(stored, FOLDER_LABEL).text)
		label_set_try_put(merged, (struct label){ FOLDER_LABEL, labeller->replay->folder });
	TRY_ALLOC(!merged->failed);
	event->sample.labels = (struct label_set){ merged->data, merged->size };
	return NULL;
}

static struct error *consume_replayed(struct sink *sink, struct event *event)
{
	struct labeller *labeller = labeller_of(sink);

	TRY(event->kind == EVENT_SAMPLE ? complete_labels(labeller, event)
					: service_table_follow(labeller->services, event));
	return sink_consume(sink->next, event);
}

struct error *replay_labeller_create(struct replay_labels *replay, struct sink *next,
				     struct sink **out)
{
	struct labeller labeller = {
		SINK(next, .begin = begin_replay, .consume = consume_replayed, .destroy = destroy),
		.replay = replay,
	};

	return sink_create(&labeller, sizeof(labeller), out);
}
