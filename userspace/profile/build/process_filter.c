#include "profile/build/process_filter.h"

#include "common/cursor.h"
#include "common/hash_map.h"

struct process {
	bool is_chosen;
	bool is_sampled;
	struct buffer held; /* each event, then its text, then its detail */
};

struct process_filter {
	struct sink sink;
	const struct filter *filter;
	struct hash_map processes;
	size_t held_size;
};

static void forget_processes(struct process_filter *stage)
{
	hash_map_for_each(entry, &stage->processes)
		buffer_deinit(&((struct process *)entry->pointer)->held);
	hash_map_free_all(&stage->processes);
	stage->held_size = 0;
}

static struct error *find_process(struct process_filter *stage, int pid, struct process **out)
{
	if ((*out = hash_map_get(&stage->processes, pid)))
		return NULL;
	cleanup_free struct process *process = calloc(1, sizeof(*process));

	TRY_ALLOC(process && hash_map_put(&stage->processes, pid, process));
	*out = take(process);
	return NULL;
}

static void drop_held(struct process_filter *stage, struct process *process)
{
	stage->held_size -= process->held.size;
	buffer_deinit(&process->held);
	process->held = (struct buffer){};
}

static void make_room(struct process_filter *stage)
{
	for (int takes_all = 0; takes_all < 2 && stage->held_size > MAX_HELD_EVENTS_SIZE / 2;
	     takes_all++) {
		hash_map_for_each(entry, &stage->processes) {
			if (takes_all || ((struct process *)entry->pointer)->is_sampled)
				drop_held(stage, entry->pointer);
		}
	}
}

static struct error *hold(struct process_filter *stage, struct process *process,
			  const struct event *event)
{
	if (stage->held_size > MAX_HELD_EVENTS_SIZE)
		make_room(stage);
	stage->held_size -= process->held.size;
	buffer_append(&process->held, event, sizeof(*event));
	if (event->kind == EVENT_NOTICE)
		buffer_string(&process->held, event->notice);
	if (event->kind == EVENT_RUNTIME) {
		buffer_string(&process->held, event->runtime.name);
		buffer_append(&process->held, event->runtime.detail, event->runtime.detail_size);
	}
	stage->held_size += process->held.size;
	return process->held.failed ? error_no_memory() : NULL;
}

static struct error *choose(struct process_filter *stage, struct process *process)
{
	struct cursor held = cursor_over(process->held.data, process->held.size);

	process->is_chosen = true;
	while (cursor_remaining(&held)) {
		struct event event;

		cursor_copy(&held, &event, sizeof(event));
		if (event.kind == EVENT_NOTICE)
			event.notice = cursor_string(&held);
		if (event.kind == EVENT_RUNTIME) {
			event.runtime.name = cursor_string(&held);
			event.runtime.detail = cursor_bytes(&held, event.runtime.detail_size);
		}
		TRY(sink_consume(stage->sink.next, &event));
	}
	drop_held(stage, process);
	return NULL;
}

/* A name is enough for --comms, so a runtime's own file is matched even if it has no samples. */
static bool allows_name(const struct filter *filter, const struct event *name)
{
	struct event sample = { EVENT_SAMPLE, name->pid, name->tid,
				.sample.thread_name = name->name.text,
				.sample.process_name =
					name->pid == name->tid ? name->name.text : NULL };

	return !filter->labels.count && filter_allows_task(filter, &sample);
}

static struct error *follow_task(struct process_filter *stage, const struct event *event)
{
	struct process *process;

	TRY(find_process(stage, event->pid, &process));
	if (event->kind == EVENT_FORK || (event->kind == EVENT_NAME && event->name.is_exec))
		process->is_chosen = process->is_sampled = false;
	process->is_sampled |= event->kind == EVENT_SAMPLE;
	if (process->is_chosen || event->kind == EVENT_FORK ||
	    !(event->kind == EVENT_NAME ? allows_name(stage->filter, event)
					: filter_allows_task(stage->filter, event)))
		return NULL;
	return choose(stage, process);
}

/* Its last notices may follow its exit, so only a process that was not chosen is forgotten. */
static void follow_exit(struct process_filter *stage, int pid)
{
	struct process *process = hash_map_get(&stage->processes, pid);

	if (!process || process->is_chosen)
		return;
	drop_held(stage, process);
	free(hash_map_remove(&stage->processes, pid));
}

static bool is_about_a_process(const struct event *event)
{
	return event->pid > 0 && (event->kind == EVENT_RUNTIME || event->kind == EVENT_NOTICE ||
				  event->kind == EVENT_TALLY);
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct process_filter *stage = container_of(sink, struct process_filter, sink);
	const struct filter *filter = stage->filter;
	struct process *process;

	if (!filter_chooses_tasks(filter))
		return sink_consume(sink->next, event);
	if (event->kind == EVENT_SAMPLE || event->kind == EVENT_NAME ||
	    (event->kind == EVENT_FORK && event->pid == event->tid))
		TRY(follow_task(stage, event));
	if (event->kind == EVENT_EXIT && event->pid == event->tid)
		follow_exit(stage, event->pid);
	/* --pid alone needs no sample to decide. */
	if (is_about_a_process(event) &&
	    (filter->labels.count ||
	     !filter_allows_task(filter,
				 &(struct event){ EVENT_SAMPLE, event->pid, event->tid }))) {
		TRY(find_process(stage, event->pid, &process));
		if (!process->is_chosen)
			return hold(stage, process, event);
	}
	if (event->kind == EVENT_TALLY && tally_is_of_lost_samples(event->tally.kind))
		TRY(sink_notice(sink->next, event->time, 0,
				"the lost samples are those of all processes, chosen or not"));
	return sink_consume(sink->next, event);
}

/* Another stream may be another machine's, with other processes under the same pids. */
static struct error *finish(struct sink *sink)
{
	forget_processes(container_of(sink, struct process_filter, sink));
	return NULL;
}

static void destroy(struct sink *sink)
{
	forget_processes(container_of(sink, struct process_filter, sink));
	free(sink);
}

struct error *process_filter_create(const struct filter *filter, struct sink *next,
				    struct sink **out)
{
	struct process_filter stage = {
		SINK(next, .consume = consume, .finish = finish, .destroy = destroy), filter
	};

	return sink_create(&stage, sizeof(stage), out);
}
