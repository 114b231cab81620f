#include "agent/push/push.h"

#include "agent/push/pusher.h"
#include "formats/profile_types.h"
#include "store/window.h"

/* A window ends early once its stacks and labels take about this many bytes. */
#define MAX_WINDOW_SIZE (4 << 20)
#define ENTRY_SIZE 64 /* what the tables around one stack cost */

static const struct destination *const destinations[PUSH_FORMAT_COUNT] = {
	[PUSH_PYROSCOPE] = &pyroscope_destination,
	[PUSH_OTLP] = &otlp_destination,
};

struct push {
	struct sink sink;
	const struct destination *destination;
	struct push_context context;
	struct pusher *pusher;
	struct window window;
	struct profile *profile;
	size_t window_size;
	uint64_t time;
};

static struct push *push_of(struct sink *sink)
{
	return container_of(sink, struct push, sink);
}

static struct error *spool_window(struct push *push)
{
	cleanup_free struct view *view = malloc(sizeof(*view));
	struct pushed_window window = {
		.view = view,
		.start_time = push->window.info.anchor_wall_time,
		.duration = push->time - push->window.info.anchor_time,
		.max_size = min_u64(push->context.options->max_request_size,
				    pusher_size_limit(push->pusher)),
	};

	TRY_ALLOC(view);
	TRY(view_init(view, push->profile, &(struct view_options){}));
	view_use_profile_types(view);
	TRY(push->destination->encode(&push->context, &window));
	pusher_wake(push->pusher);
	return NULL;
}

static struct error *start_window(struct push *push)
{
	const struct push_options *options = push->context.options;
	uint32_t detail =
		push->destination->detail | (options->has_raw_frames ? DETAIL_RAW_FRAMES : 0);

	profile_destroy(take(push->profile));
	push->window_size = 0;
	window_start(&push->window, push->time, options->interval);
	TRY(profile_create(&(struct profile_options){ .detail = detail }, &push->profile));
	return sink_begin(profile_sink(push->profile), &push->window.info);
}

static struct error *add_sample(struct push *push, struct event event)
{
	size_t entry_count = push->profile->entries.count;
	size_t string_count = push->profile->strings.values.count;

	if (push->destination->relabel)
		TRY(push->destination->relabel(&push->context, &event.sample));
	TRY(sink_consume(profile_sink(push->profile), &event));
	if (push->profile->entries.count > entry_count)
		push->window_size += event.sample.depth * sizeof(uint32_t) + ENTRY_SIZE;
	if (push->profile->strings.values.count > string_count)
		push->window_size += event.sample.labels.size;
	return NULL;
}

static bool push_ends_window(struct sink *sink, uint64_t time)
{
	const struct push *push = push_of(sink);

	return time >= push->window.end_time || push->window_size >= MAX_WINDOW_SIZE;
}

static struct error *push_consume(struct sink *sink, struct event *event)
{
	struct push *push = push_of(sink);

	if (event->kind == EVENT_SAMPLE)
		return add_sample(push, *event);
	if (event->kind == EVENT_LATE_NAME)
		return sink_consume(profile_sink(push->profile), event);
	if (event->kind != EVENT_ROUND)
		return NULL;
	push->time = max_u64(push->time, event->time);
	if (!push_ends_window(sink, push->time))
		return NULL;
	TRY(spool_window(push));
	return start_window(push);
}

static struct error *push_begin(struct sink *sink, const struct stream_info *info)
{
	struct push *push = push_of(sink);

	push->window.info = *info;
	push->time = info->anchor_time;
	return start_window(push);
}

static struct error *push_finish(struct sink *sink)
{
	return spool_window(push_of(sink));
}

static void push_destroy(struct sink *sink)
{
	struct push *push = push_of(sink);

	pusher_destroy(push->pusher);
	if (push->context.state)
		push->destination->destroy(push->context.state);
	spool_destroy(push->context.spool);
	profile_destroy(push->profile);
	free(push);
}

struct error *push_create(const struct push_options *options, const struct folder *folder,
			  struct metrics *metrics, const struct logger *logger, struct sink **out)
{
	const struct destination *destination = destinations[options->format];
	struct push *push = malloc(sizeof(*push));

	TRY_ALLOC(push);
	*push = (struct push){ SINK(NULL, .begin = push_begin, .consume = push_consume,
				    .finish = push_finish, .destroy = push_destroy,
				    .ends_window = push_ends_window),
			       destination,
			       { options, .metrics = metrics, .logger = logger } };
	OWNED(sink) sink = &push->sink;

	TRY(spool_create(folder, destination->name, options->max_spool_size, metrics, logger,
			 &push->context.spool));
	if (destination->create)
		TRY(destination->create(&push->context));
	TRY(pusher_create(destination, &push->context, &push->pusher));
	*out = take(sink);
	return NULL;
}

void push_end_window_by(struct sink *sink, uint64_t time)
{
	struct window *window = &push_of(sink)->window;

	window->end_time = min_u64(window->end_time, time);
}
