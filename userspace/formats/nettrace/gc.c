#include "formats/nettrace/gc.h"

#include "common/clock.h"

#define SUSPEND_FOR_GC 1
#define SUSPEND_FOR_BACKGROUND_GC 6
#define TYPE_BACKGROUND 1
#define OLDEST_GENERATION 2
#define PINNED_HEAP_OFFSET 94

void gc_tracker_deinit(struct gc_tracker *tracker)
{
	vector_deinit(&tracker->steps);
}

static uint64_t read_heap_size(struct cursor payload)
{
	uint64_t size = 0;

	/* Three generations and the large objects, each followed by what it promoted. */
	for (int i = 0; i < 4; i++) {
		size += cursor_u64(&payload);
		cursor_u64(&payload);
	}
	cursor_seek(&payload, PINNED_HEAP_OFFSET);
	return size + cursor_u64(&payload);
}

struct error *gc_tracker_add(struct gc_tracker *tracker, struct nettrace_event *event)
{
	struct gc_step step = { .time = event->time,
				.thread = (int)event->thread,
				.id = event->id };
	struct cursor *payload = &event->payload;

	switch (event->id) {
	case GC_SUSPEND_BEGIN:
		step.value = cursor_u32(payload);
		if (step.value != SUSPEND_FOR_GC && step.value != SUSPEND_FOR_BACKGROUND_GC)
			return NULL;
		break;
	case GC_START:
		step.value = cursor_u32(payload);
		step.generation = cursor_u32(payload);
		cursor_u32(payload); /* the reason */
		step.is_background = cursor_u32(payload) == TYPE_BACKGROUND;
		break;
	case GC_END:
		step.value = cursor_u32(payload);
		break;
	case GC_HEAP_STATS:
		step.value = read_heap_size(*payload);
		break;
	case GC_RESTART_END:
		break;
	default:
		return NULL;
	}
	TRY_ALLOC(payload->failed || vector_push(&tracker->steps, step));
	return NULL;
}

static struct error *report(struct sink *sink, uint64_t time, int thread,
			    struct runtime_event runtime)
{
	struct event event = {
		.kind = EVENT_RUNTIME,
		.tid = thread,
		.time = time,
		.runtime = runtime,
	};

	event.runtime.name = "";
	return sink_consume(sink, &event);
}

static struct error *end_background(struct gc_tracker *tracker, struct sink *sink)
{
	if (!tracker->has_background)
		return NULL;
	tracker->has_background = false;
	return report(sink, tracker->background_resumed, 0,
		      (struct runtime_event){ .kind = RUNTIME_GC,
					      .duration = tracker->background_paused,
					      .value = OLDEST_GENERATION });
}

static struct error *end_pause(struct gc_tracker *tracker, uint64_t time, struct sink *sink)
{
	uint64_t duration = time - tracker->pause_start;

	tracker->pause_start = 0;
	if (!tracker->has_foreground) {
		tracker->background_paused += duration;
		tracker->background_resumed = time;
		return NULL;
	}
	tracker->has_foreground = false;
	return report(sink, time, tracker->pause_thread,
		      (struct runtime_event){ .kind = RUNTIME_GC,
					      .duration = duration,
					      .value = tracker->generation });
}

static struct error *start_collection(struct gc_tracker *tracker, const struct gc_step *step,
				      struct sink *sink)
{
	if (step->is_background) {
		TRY(end_background(tracker, sink));
		tracker->has_background = true;
		tracker->background_number = step->value;
		tracker->background_paused = 0;
		tracker->background_resumed = step->time;
		return NULL;
	}
	/* A full collection can follow a young one without a restart between them. */
	if (tracker->has_foreground)
		TRY(end_pause(tracker, step->time, sink));
	if (!tracker->pause_start)
		tracker->pause_start = step->time;
	tracker->has_foreground = true;
	tracker->generation = step->generation;
	return NULL;
}

static struct error *apply(struct gc_tracker *tracker, const struct gc_step *step,
			   struct sink *sink)
{
	switch (step->id) {
	case GC_SUSPEND_BEGIN:
		/* Threads run before the restart is announced, so the next pause may come first. */
		if (tracker->has_foreground)
			TRY(end_pause(tracker, step->time, sink));
		tracker->pause_start = step->time;
		tracker->pause_thread = step->thread;
		return NULL;
	case GC_START:
		return start_collection(tracker, step, sink);
	case GC_END:
		return step->value == tracker->background_number ? end_background(tracker, sink)
								 : NULL;
	case GC_RESTART_END:
		return tracker->pause_start ? end_pause(tracker, step->time, sink) : NULL;
	case GC_HEAP_STATS:
		if (step->time < tracker->next_heap_time)
			return NULL;
		tracker->next_heap_time = step->time + SECOND;
		return report(
			sink, step->time, 0,
			(struct runtime_event){ .kind = RUNTIME_HEAP_SIZE, .value = step->value });
	}
	return NULL;
}

static int compare_steps(const void *left, const void *right)
{
	const struct gc_step *a = left;
	const struct gc_step *b = right;

	return compare_u64(a->time, b->time);
}

struct error *gc_tracker_settle(struct gc_tracker *tracker, uint64_t time, struct sink *sink)
{
	struct gc_step *steps = tracker->steps.items;
	size_t done = 0;

	if (tracker->steps.count) {
		vector_sort(&tracker->steps, compare_steps);
		while (done < tracker->steps.count && steps[done].time <= time)
			TRY(apply(tracker, &steps[done++], sink));
		tracker->steps.count -= done;
		memmove(steps, steps + done, tracker->steps.count * sizeof(*steps));
	}
	return time == UINT64_MAX ? end_background(tracker, sink) : NULL;
}
