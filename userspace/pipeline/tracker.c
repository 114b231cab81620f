#include "pipeline/tracker.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "common/clock.h"
#include "common/hash_map.h"

#define NAME_SIZE 64 /* the kernel's have 16 bytes, but other formats' are longer */
#define EXIT_GRACE SECOND
#define FIRST_CHECKED_COUNT 1024
#define CHECK_INTERVAL (10 * SECOND)
#define CGROUPS_KEPT 4096
#define CGROUP_IDLE_TIME (600 * SECOND)

struct thread {
	int pid;
	uint64_t exit_time; /* 0 while it lives */
	char name[NAME_SIZE];
};

struct process {
	uint64_t image;
	enum runtime_id runtime;
	uint32_t thread_count; /* those in their grace period too */
	char name[NAME_SIZE];
};

struct cgroup {
	uint64_t last_use;
	char path[];
};

struct tracker {
	struct sink sink;
	struct symbolizer *symbolizer;
	struct hash_map threads;
	struct hash_map processes;
	struct hash_map cgroups;
	uint64_t images;
	uint64_t now;
	uint64_t next_sweep;
	size_t exited_threads;

	bool is_live;
	bool has_lost_records;
	uint64_t next_check;
	size_t checked_count; /* the threads that were alive at the last check */
};

static void set_name(char name[NAME_SIZE], const char *text)
{
	if (name != text)
		snprintf(name, NAME_SIZE, "%s", text);
}

/* What perf shows for a task whose name it never saw. */
static void set_default_name(char name[NAME_SIZE], int id)
{
	if (id == 0)
		set_name(name, "swapper");
	else
		snprintf(name, NAME_SIZE, ":%d", id);
}

static struct process *get_process(struct tracker *tracker, int pid)
{
	struct process *process = hash_map_get(&tracker->processes, pid);

	if (process)
		return process;
	process = calloc(1, sizeof(*process));
	if (!process || !hash_map_put(&tracker->processes, pid, process)) {
		free(process);
		return NULL;
	}
	process->image = ++tracker->images;
	set_default_name(process->name, pid);
	return process;
}

static void leave_process(struct tracker *tracker, const struct thread *thread)
{
	struct process *process = hash_map_get(&tracker->processes, thread->pid);

	if (process && --process->thread_count == 0) {
		free(hash_map_remove(&tracker->processes, thread->pid));
		symbolizer_exit(tracker->symbolizer, thread->pid);
	}
}

/* Also makes sure of the process. NULL if memory ran out. */
static struct thread *get_thread(struct tracker *tracker, int pid, int tid)
{
	struct thread *thread = hash_map_get(&tracker->threads, tid);

	if (thread && thread->pid == pid)
		return thread;
	struct process *process = get_process(tracker, pid);

	if (!process)
		return NULL;
	if (thread) {
		leave_process(tracker, thread);
	} else if (!(thread = malloc(sizeof(*thread))) ||
		   !hash_map_put(&tracker->threads, tid, thread)) {
		free(thread);
		return NULL;
	}
	*thread = (struct thread){ .pid = pid };
	set_default_name(thread->name, tid);
	process->thread_count++;
	return thread;
}

static struct error *track_fork(struct tracker *tracker, const struct event *event)
{
	struct thread *thread = get_thread(tracker, event->pid, event->tid);
	const struct thread *parent = hash_map_get(&tracker->threads, event->fork.parent_tid);

	TRY_ALLOC(thread);
	thread->exit_time = 0;
	if (parent)
		set_name(thread->name, parent->name);
	if (event->pid == event->fork.parent_pid || event->pid != event->tid)
		return NULL;

	struct process *process = hash_map_get(&tracker->processes, event->pid);

	process->image = ++tracker->images;
	process->runtime = RUNTIME_ID_NONE;
	set_name(process->name, thread->name);
	return symbolizer_fork(tracker->symbolizer, event->fork.parent_pid, event->pid,
			       event->time);
}

static struct error *track_name(struct tracker *tracker, const struct event *event)
{
	struct thread *thread = get_thread(tracker, event->pid, event->tid);

	TRY_ALLOC(thread);
	struct process *process = hash_map_get(&tracker->processes, event->pid);

	set_name(thread->name, event->name.text);
	if (event->pid == event->tid)
		set_name(process->name, event->name.text);
	if (!event->name.is_exec && !event->name.is_rescan)
		return NULL;
	/* When another thread execs, it takes over the id of the leader, which has just exited. */
	thread->exit_time = 0;
	if (event->name.keeps_code)
		return symbolizer_doubt_mappings(tracker->symbolizer, event->pid);
	process->image = ++tracker->images;
	process->runtime = RUNTIME_ID_NONE;
	return symbolizer_exec(tracker->symbolizer, event->pid, event->time);
}

static struct error *track_traits(struct tracker *tracker, const struct event *event)
{
	TRY_ALLOC(get_thread(tracker, event->pid, event->pid));
	struct process *process = hash_map_get(&tracker->processes, event->pid);

	process->runtime = runtime_id_find(event->traits.runtime);
	return symbolizer_set_traits(tracker->symbolizer, event->pid, &event->traits);
}

static void track_exit(struct tracker *tracker, const struct event *event)
{
	struct thread *thread = hash_map_get(&tracker->threads, event->tid);

	if (thread && thread->pid == event->pid) {
		thread->exit_time = max_u64(event->time, 1);
		tracker->exited_threads++;
	}
}

static struct error *track_cgroup(struct tracker *tracker, const struct event *event)
{
	size_t size = strlen(event->cgroup.path) + 1;
	cleanup_free struct cgroup *cgroup = malloc(sizeof(*cgroup) + size);
	struct hash_entry *entry =
		cgroup ? hash_map_insert(&tracker->cgroups, event->cgroup.id) : NULL;

	TRY_ALLOC(entry);
	cgroup->last_use = event->time;
	memcpy(cgroup->path, event->cgroup.path, size);
	free(entry->pointer);
	entry->pointer = take(cgroup);
	return NULL;
}

static struct error *describe_sample(struct tracker *tracker, struct event *event)
{
	const struct thread *thread = get_thread(tracker, event->pid, event->tid);

	TRY_ALLOC(thread);
	const struct process *process = hash_map_get(&tracker->processes, event->pid);
	struct cgroup *cgroup = hash_map_get(&tracker->cgroups, event->sample.cgroup_id);

	event->sample.thread_name = thread->name;
	event->sample.process_name = process->name;
	event->sample.image = process->image;
	event->sample.runtime = event->sample.runtime ?: process->runtime;
	if (cgroup) {
		cgroup->last_use = event->time;
		event->sample.cgroup = cgroup->path;
	}
	return NULL;
}

static struct error *send_late_name(void *context, const struct site *site)
{
	struct tracker *tracker = context;
	struct event event = {
		.kind = EVENT_LATE_NAME, .time = tracker->now, .cpu = UNKNOWN_CPU, .late_name = site
	};

	return sink_consume(tracker->sink.next, &event);
}

static struct error *send_late_names(struct sink *sink)
{
	struct tracker *tracker = container_of(sink, struct tracker, sink);

	return symbolizer_deliver_late_names(tracker->symbolizer,
					     &(struct site_receiver){ send_late_name, tracker });
}

static bool forget_exited_thread(struct hash_entry *entry, void *context)
{
	struct tracker *tracker = context;
	struct thread *thread = entry->pointer;

	if (!thread->exit_time)
		return false;
	if (thread->exit_time + EXIT_GRACE > tracker->now) {
		tracker->exited_threads++;
		return false;
	}
	leave_process(tracker, thread);
	free(thread);
	return true;
}

static bool forget_idle_cgroup(struct hash_entry *entry, void *context)
{
	const struct tracker *tracker = context;
	struct cgroup *cgroup = entry->pointer;

	if (cgroup->last_use + CGROUP_IDLE_TIME > tracker->now)
		return false;
	free(cgroup);
	return true;
}

/*
 * Sends the exits whose records were lost. The kernel may never report such a loss, so this also
 * runs whenever the number of threads has doubled.
 */
static struct error *check_threads(struct tracker *tracker)
{
	if (!(tracker->has_lost_records && tracker->now >= tracker->next_check) &&
	    tracker->threads.count < max_u64(2 * tracker->checked_count, FIRST_CHECKED_COUNT))
		return NULL;
	tracker->has_lost_records = false;
	tracker->next_check = tracker->now + CHECK_INTERVAL;
	tracker->checked_count = tracker->threads.count;
	hash_map_for_each(entry, &tracker->threads) {
		struct thread *thread = entry->pointer;
		struct event exit = { EVENT_EXIT, thread->pid, (int)entry->key, UNKNOWN_CPU,
				      tracker->now };

		/* Signal 0 only tests that the thread exists. */
		if (thread->exit_time || tgkill(exit.pid, exit.tid, 0) == 0 || errno != ESRCH)
			continue;
		/* The stream runs behind, and may still hold samples up to the present. */
		thread->exit_time = clock_now();
		tracker->exited_threads++;
		tracker->checked_count--;
		TRY(sink_consume(tracker->sink.next, &exit));
	}
	return NULL;
}

static struct error *sweep(struct tracker *tracker, uint64_t now)
{
	if (now < tracker->next_sweep)
		return NULL;
	tracker->now = now;
	tracker->next_sweep = now + SECOND;
	if (tracker->exited_threads) {
		tracker->exited_threads = 0;
		hash_map_remove_if(&tracker->threads, forget_exited_thread, tracker);
	}
	if (tracker->cgroups.count > CGROUPS_KEPT)
		hash_map_remove_if(&tracker->cgroups, forget_idle_cgroup, tracker);
	symbolizer_trim(tracker->symbolizer);
	return tracker->is_live ? check_threads(tracker) : NULL;
}

static struct error *apply(struct tracker *tracker, struct event *event)
{
	struct symbolizer *symbolizer = tracker->symbolizer;

	switch (event->kind) {
	case EVENT_SAMPLE:
		return describe_sample(tracker, event);
	case EVENT_FORK:
		return track_fork(tracker, event);
	case EVENT_NAME:
		return track_name(tracker, event);
	case EVENT_EXIT:
		track_exit(tracker, event);
		return NULL;
	case EVENT_MAPPING:
		return symbolizer_map(symbolizer, event->pid, event->time, &event->mapping);
	case EVENT_CODE_LOAD:
		return symbolizer_load_code(symbolizer, event->pid, event->time, &event->code);
	case EVENT_CODE_UNLOAD:
		symbolizer_unload_code(symbolizer, event->pid, event->time, event->unload.start,
				       event->unload.size);
		return NULL;
	case EVENT_TRAITS:
		return track_traits(tracker, event);
	case EVENT_CGROUP:
		return track_cgroup(tracker, event);
	case EVENT_TALLY:
		tracker->has_lost_records |= event->tally.kind == TALLY_LOST_SIDE_BAND;
		return NULL;
	case EVENT_ROUND:
		return sweep(tracker, event->time);
	default:
		return NULL;
	}
}

static struct error *tracker_consume(struct sink *sink, struct event *event)
{
	struct tracker *tracker = container_of(sink, struct tracker, sink);

	/* Late names wait until a run of loads is over, since one load may lie inside another. */
	if (event->kind != EVENT_CODE_LOAD)
		TRY(send_late_names(sink));
	TRY(apply(tracker, event));
	return sink_consume(sink->next, event);
}

static void tracker_destroy(struct sink *sink)
{
	struct tracker *tracker = container_of(sink, struct tracker, sink);

	hash_map_free_all(&tracker->threads);
	hash_map_free_all(&tracker->processes);
	hash_map_free_all(&tracker->cgroups);
	free(tracker);
}

struct error *tracker_create(struct symbolizer *symbolizer, bool is_live, struct sink *next,
			     struct sink **out)
{
	struct tracker tracker = {
		.sink = SINK(next, .consume = tracker_consume, .finish = send_late_names,
			     .destroy = tracker_destroy),
		.symbolizer = symbolizer,
		.is_live = is_live,
	};

	return sink_create(&tracker, sizeof(tracker), out);
}
