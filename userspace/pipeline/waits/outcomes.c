#include "pipeline/waits/outcomes.h"

#include "common/hash_map.h"
#include "stream/wait.h"

/* Past this, in all, a wait's pieces keep the labels that they have. */
#define HELD_BYTES_LIMIT (64 << 20)

struct piece {
	uint64_t time;
	uint64_t period;
};

struct held_wait {
	struct event first;
	struct buffer storage; /* its addresses, then its labels */
	VECTOR(struct piece) pieces;
};

struct wait_outcomes {
	struct sink sink;
	const struct stream_info *info;
	struct hash_map waits; /* by tid */
	size_t held_bytes;
};

static void held_wait_destroy(struct held_wait *wait)
{
	if (!wait)
		return;
	buffer_deinit(&wait->storage);
	vector_deinit(&wait->pieces);
	free(wait);
}

DEFINE_OWNED(held_wait)

static size_t held_size(const struct held_wait *wait)
{
	return sizeof(*wait) + wait->storage.size + wait->pieces.count * sizeof(struct piece);
}

static struct error *hold(struct wait_outcomes *stage, const struct event *event)
{
	const struct sample *sample = &event->sample;
	struct held_wait *wait = hash_map_get(&stage->waits, event->tid);

	if (!wait) {
		OWNED(held_wait) added = calloc(1, sizeof(*added));
		size_t stack_size = sample->depth * sizeof(uint64_t);

		TRY_ALLOC(added);
		buffer_append(&added->storage, sample->addresses, stack_size);
		buffer_append(&added->storage, sample->labels.bytes, sample->labels.size);
		TRY_ALLOC(!added->storage.failed && hash_map_put(&stage->waits, event->tid, added));
		wait = take(added);
		wait->first = *event;
		wait->first.sample.addresses = (const void *)wait->storage.data;
		wait->first.sample.labels.bytes = wait->storage.data + stack_size;
		stage->held_bytes += held_size(wait);
	}
	TRY_ALLOC(vector_push(&wait->pieces, (struct piece){ event->time, sample->period }));
	stage->held_bytes += sizeof(struct piece);
	return NULL;
}

/* `last` is NULL if the stream does not have it. */
static struct error *release(struct wait_outcomes *stage, int tid, const struct sample *last)
{
	OWNED(held_wait) wait = hash_map_remove(&stage->waits, tid);

	if (!wait)
		return NULL;
	stage->held_bytes -= held_size(wait);
	vector_for_each(piece, &wait->pieces) {
		struct event event = wait->first;

		event.time = piece->time;
		event.sample.period = piece->period;
		event.sample.labels = last ? last->labels : event.sample.labels;
		event.sample.flags |= piece > wait->pieces.items ? SAMPLE_CONTINUES_WAIT : 0;
		TRY(sink_consume(stage->sink.next, &event));
	}
	return NULL;
}

/* A file may give a sample more than the recorder does, and only what that gives is copied. */
static bool may_go_on(const struct sample *sample)
{
	enum wait_kind kind = wait_kind_of(sample->labels);

	return kind && !wait_kind_is_runnable(kind) &&
	       !*label_set_find(sample->labels, WAKER_LABEL).text && !sample->copy &&
	       !sample->raw && !sample->group_periods && !sample->branches;
}

static struct error *consume_wait(struct wait_outcomes *stage, struct event *event)
{
	const struct sample *sample = &event->sample;

	if (!sample_continues_wait(sample))
		TRY(release(stage, event->tid, NULL));
	if (may_go_on(sample) && stage->held_bytes < HELD_BYTES_LIMIT)
		return hold(stage, event);
	TRY(release(stage, event->tid, sample));
	return sink_consume(stage->sink.next, event);
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct wait_outcomes *stage = container_of(sink, struct wait_outcomes, sink);
	const struct stream_info *info = stage->info;

	if (event->kind == EVENT_SAMPLE && event->sample.counter < info->counter_count &&
	    info->counters[event->sample.counter].kind == COUNTER_OFF_CPU)
		return consume_wait(stage, event);
	/* These may take away the mappings that name the pieces. */
	if (event->kind == EVENT_EXIT || event->kind == EVENT_NAME || event->kind == EVENT_FORK)
		TRY(release(stage, event->tid, NULL));
	return sink_consume(sink->next, event);
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	container_of(sink, struct wait_outcomes, sink)->info = info;
	return NULL;
}

static struct error *finish(struct sink *sink)
{
	struct wait_outcomes *stage = container_of(sink, struct wait_outcomes, sink);

	while (stage->waits.count)
		TRY(release(stage, (int)stage->waits.entries->key, NULL));
	return NULL;
}

static void destroy(struct sink *sink)
{
	struct wait_outcomes *stage = container_of(sink, struct wait_outcomes, sink);

	hash_map_for_each(entry, &stage->waits)
		held_wait_destroy(entry->pointer);
	hash_map_deinit(&stage->waits);
	free(stage);
}

struct error *wait_outcomes_create(struct sink *next, struct sink **out)
{
	struct wait_outcomes stage = { SINK(next, .begin = begin, .consume = consume,
					    .finish = finish, .destroy = destroy) };

	return sink_create(&stage, sizeof(stage), out);
}
