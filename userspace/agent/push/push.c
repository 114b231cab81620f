#include "agent/push/push.h"

#include <ctype.h>
#include <inttypes.h>

#include "agent/push/pusher.h"
#include "formats/pprof/pprof.h"
#include "formats/profile_types.h"
#include "store/window.h"

/* Pyroscope's defaults. It would cut the leaves off a deeper stack. */
#define MAX_STACKS 16000
#define MAX_DEPTH 1000
/* A window ends early once its stacks hold this many frames, which bounds its memory. */
#define MAX_FRAMES (1 << 20)
#define FRAMES_PER_STACK 16 /* what the tables around one stack cost */

struct push {
	struct sink sink;
	const struct push_options *options;
	struct spool *spool;
	struct pusher *pusher;
	struct series_table series;
	struct window window;
	struct profile *profile; /* each sample's thread name is replaced by its series */
	size_t frame_count;
	uint64_t time;
};

/* One series, one event. */
struct upload {
	struct push *push;
	struct profile *profile;
	const struct profile_context *series;
};

static struct push *push_of(struct sink *sink)
{
	return container_of(sink, struct push, sink);
}

static bool is_in_series(void *context, const struct profile_context *candidate)
{
	const struct upload *upload = context;

	return candidate == upload->series;
}

static void append_escaped(struct buffer *out, const char *text)
{
	for (; *text; text++) {
		if (isalnum((unsigned char)*text) || strchr("-._", *text))
			buffer_u8(out, *text);
		else
			buffer_printf(out, "%%%02X", (unsigned char)*text);
	}
}

static struct error *spool_part(void *context, const struct buffer *gzipped, size_t stack_count)
{
	CLEANUP(buffer_deinit) struct buffer query = {};
	struct upload *upload = context;
	struct profile *profile = upload->profile;

	if (!stack_count)
		return NULL;
	buffer_printf(&query, "name=");
	append_escaped(&query, profile_string(profile, upload->series->thread_name));
	buffer_printf(&query, "&from=%" PRIu64 "&until=%" PRIu64 "&format=pprof&spyName=mixprof",
		      profile->first_time / SECOND, (profile->last_time + SECOND - 1) / SECOND);
	TRY_ALLOC(!query.failed);
	/* Pyroscope takes two profiles with one series and one millisecond for replicas. */
	profile->first_time += MILLISECOND;
	profile->last_time += MILLISECOND;
	return spool_add(upload->push->spool, (const char *)query.data, gzipped);
}

/* `view` has one column. */
static struct error *spool_event(struct push *push, struct view *view)
{
	const struct stream_info *info = &push->window.info;
	struct profile timed = *push->profile;
	struct upload upload = { push, &timed, NULL };
	struct pprof_options options = {
		.selects = is_in_series,
		.max_stacks = MAX_STACKS,
		.max_size =
			min_u64(push->options->max_profile_size, pusher_size_limit(push->pusher)),
		.max_depth = MAX_DEPTH,
		.omits_labels = true,
		.emit = spool_part,
		.context = &upload,
	};
	struct error *error = NULL;

	view->profile = &timed;
	for (uint32_t i = 0; !error && i < timed.contexts.values.count; i++) {
		upload.series = profile_context(&timed, i);
		timed.first_time = info->anchor_wall_time;
		timed.last_time = info->anchor_wall_time + (push->time - info->anchor_time);
		error = pprof_encode(view, &options);
	}
	view->profile = push->profile;
	return error;
}

static struct error *spool_window(struct push *push)
{
	cleanup_free struct view *view = malloc(sizeof(*view));

	TRY_ALLOC(view);
	TRY(view_init(view, push->profile, &(struct view_options){}));
	view_use_profile_types(view);

	size_t count = view->column_count;

	view->column_count = 1;
	for (size_t i = 0; i < count; i++) {
		view->columns[0] = view->columns[i];
		TRY(spool_event(push, view));
	}
	pusher_wake(push->pusher);
	return NULL;
}

static struct error *start_window(struct push *push)
{
	uint32_t detail = push->options->has_raw_frames ? DETAIL_RAW_FRAMES : 0;

	profile_destroy(take(push->profile));
	series_table_clear(&push->series);
	push->frame_count = 0;
	window_start(&push->window, push->time, push->options->interval);
	TRY(profile_create(&(struct profile_options){ .detail = detail }, &push->profile));
	return sink_begin(profile_sink(push->profile), &push->window.info);
}

static struct error *add_sample(struct push *push, struct event event)
{
	size_t entry_count = push->profile->entries.count;

	TRY_ALLOC(event.sample.thread_name = series_of(&push->series, &event.sample));
	TRY(sink_consume(profile_sink(push->profile), &event));
	if (push->profile->entries.count > entry_count)
		push->frame_count += event.sample.depth + FRAMES_PER_STACK;
	return NULL;
}

static bool push_ends_window(struct sink *sink, uint64_t time)
{
	const struct push *push = push_of(sink);

	return time >= push->window.end_time || push->frame_count >= MAX_FRAMES;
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
	series_table_init(&push->series, &push->options->series, info->hostname ?: "");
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
	spool_destroy(push->spool);
	profile_destroy(push->profile);
	series_table_deinit(&push->series);
	free(push);
}

struct error *push_create(const struct push_options *options, const struct folder *folder,
			  struct metrics *metrics, const struct logger *logger, struct sink **out)
{
	struct push *push = malloc(sizeof(*push));

	TRY_ALLOC(push);
	*push = (struct push){ SINK(NULL, .begin = push_begin, .consume = push_consume,
				    .finish = push_finish, .destroy = push_destroy,
				    .ends_window = push_ends_window),
			       .options = options };
	OWNED(sink) sink = &push->sink;

	TRY(spool_create(folder, options->max_spool_size, metrics, logger, &push->spool));
	TRY(pusher_create(&options->http, push->spool, metrics, logger, &push->pusher));
	*out = take(sink);
	return NULL;
}

void push_end_window_by(struct sink *sink, uint64_t time)
{
	struct window *window = &push_of(sink)->window;

	window->end_time = min_u64(window->end_time, time);
}
