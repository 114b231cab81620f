/* Follows the stream's processes from birth to exit, and decides when each one's sources run. */
#include "runtimes/stage/runtimes.h"

#include <errno.h>
#include <signal.h>

#include "common/text.h"
#include "runtimes/code_files/code_files.h"

/* The stream may still hold samples of a process that has ended in real time. */
#define EXIT_LINGER (300 * MILLISECOND)
#define SWEEP_INTERVAL (30 * SECOND)
#define FINISH_POLL_INTERVAL (2 * MILLISECOND)

static struct runtimes *runtimes_of(struct sink *sink)
{
	return container_of(sink, struct runtimes, stage);
}

static struct error *add_process(struct runtimes *runtimes, const struct event *event,
				 struct jit_process **out)
{
	cleanup_free struct jit_process *process = calloc(1, sizeof(*process));

	TRY_ALLOC(process && hash_map_put(&runtimes->processes, event->pid, process));
	process->runtimes = runtimes;
	process->target.pid = event->pid;
	process->target.arch = runtimes->info ? runtimes->info->arch : ARCH_HOST;
	process->target.time = event->time;
	process->first_time = event->time;
	*out = take(process);
	return NULL;
}

static void forget_process(struct jit_process *process)
{
	hash_map_remove(&process->runtimes->processes, process->target.pid);
	hash_map_remove(&process->runtimes->watched, process->target.pid);
}

static struct error *watch(struct jit_process *process)
{
	TRY_ALLOC(hash_map_put(&process->runtimes->watched, process->target.pid, process));
	return NULL;
}

static struct error *end_process(struct jit_process *process)
{
	TRY(jit_process_stop(process));
	return jit_process_drain(process);
}

static struct error *remove_process(struct jit_process *process)
{
	struct error *error = end_process(process);

	forget_process(process);
	jit_process_destroy(process);
	return error;
}

static struct error *adopt(struct jit_process *process, const struct adapter *adapter)
{
	process->has_jit = true;
	TRY(watch(process));
	return jit_process_adopt(process, adapter);
}

/* Catches a process's sources up for a sample, or for a child that takes its code along. */
static struct error *demand_names(struct jit_process *process, uint64_t time)
{
	if (!process->target.is_sampled) {
		process->target.is_sampled = true;
		process->first_sample_time = time;
		process->polled_round = 0;
		TRY(watch(process));
	}
	process->target.sample_time = time;
	return jit_process_advance(process, time);
}

static bool is_made_up(const struct runtimes *runtimes, const struct event *event)
{
	return runtimes->options.is_live ? event->cpu == UNKNOWN_CPU : event->time == 0;
}

static struct error *consume_fork(struct runtimes *runtimes, struct jit_process *old,
				  struct event *event)
{
	struct jit_process *process;

	if (event->pid == event->fork.parent_pid || event->pid != event->tid ||
	    is_made_up(runtimes, event))
		return sink_consume(runtimes->stage.next, event);
	if (old) {
		old->target.has_exited = true;
		TRY(remove_process(old));
	}

	struct jit_process *parent = hash_map_get(&runtimes->processes, event->fork.parent_pid);
	bool inherits_runtime = parent && parent->adapter && parent->adapter->survives_fork;

	if (parent && parent->has_jit &&
	    (inherits_runtime || !parent->adapter || parent->target.is_sampled))
		TRY(demand_names(parent, event->time));
	TRY(add_process(runtimes, event, &process));
	process->parent_pid = event->fork.parent_pid;
	process->birth_time = process->target.start_time = event->time;
	process->target.is_launched =
		runtimes->launch_time &&
		(process->parent_pid == getpid() || (parent && parent->target.is_launched));
	if (parent) {
		memcpy(process->target.name, parent->target.name, sizeof(process->target.name));
		process->has_jit = parent->has_jit;
		process->target.owns_perf_map = inherits_runtime && parent->target.owns_perf_map;
		process->target.is_fork = true;
	}
	TRY(sink_consume(runtimes->stage.next, event));
	return inherits_runtime ? adopt(process, parent->adapter) : NULL;
}

/* The command's own fork comes before the recording starts. */
static bool is_our_command(const struct runtimes *runtimes, const struct event *exec)
{
	if (!runtimes->launch_time || exec->time < runtimes->launch_time)
		return false;

	int parent_pid = read_parent_pid(exec->pid);

	return parent_pid == getpid() || (!parent_pid && !runtimes->has_seen_command);
}

static struct error *start_image(struct runtimes *runtimes, struct jit_process *old,
				 const struct event *event, struct jit_process **out)
{
	if (old) {
		old->target.time = event->time;
		TRY(end_process(old));
		forget_process(old);
	}

	struct error *error = add_process(runtimes, event, out);

	if (!error) {
		struct jit_process *process = *out;

		process->target.start_time = event->time;
		/*
		 * A map that was written for the process before it ran any code is still
		 * its own.
		 */
		process->birth_time = old && old->target.has_perf_map ? event->time
				      : old                           ? old->birth_time
								      : 0;
		if (old) {
			process->parent_pid = old->parent_pid;
			process->target.is_launched = old->target.is_launched;
			/* The new image may be writing to the same files by now. */
			process->doomed = old->doomed;
			old->doomed = (typeof(old->doomed)){};
		}
		if (!process->parent_pid && is_our_command(runtimes, event)) {
			process->parent_pid = getpid();
			process->birth_time = process->birth_time ?: runtimes->launch_time;
			process->target.is_launched = runtimes->has_seen_command = true;
		}
		if (process->doomed.count)
			error = jit_process_identify(process);
	}
	jit_process_destroy(old);
	return error;
}

static struct error *consume_name(struct runtimes *runtimes, struct jit_process *process,
				  const struct event *event)
{
	if (event->pid != event->tid)
		return NULL;
	if (event->name.is_exec && !is_made_up(runtimes, event))
		TRY(start_image(runtimes, process, event, &process));
	else if (!process)
		TRY(add_process(runtimes, event, &process));
	snprintf(process->target.name, sizeof(process->target.name), "%s", event->name.text);
	return NULL;
}

/* The symbolizer is about to forget the process's code, so its files are read again. */
static struct error *start_over(struct jit_process *process, struct event *event)
{
	struct code_files *files = process->files;

	TRY(sink_consume(process->runtimes->stage.next, event));
	if (files) {
		hash_map_deinit(&files->in_map);
		if (!files->dump_file.stale_wall_time && !files->dump_file.freed)
			code_files_restart(files, &files->dump_file, files->dump_file.fd);
		if (!files->map_file.stale_wall_time && !files->map_file.freed)
			code_files_restart(files, &files->map_file, files->map_file.fd);
		files->map_file.checked_time = event->time;
		files->repeat_time = 0;
		process->polled_round = 0;
	}
	if (!process->adapter)
		return NULL;
	/* So are the adapter's sources, as if the process had been found running. */
	process->target.start_time = 0;
	process->target.ignores_files = process->target.is_busy = false;
	return jit_process_adopt(process, process->adapter);
}

static bool may_hold_jit_code(const char *path)
{
	static const char *const prefixes[] = {
		"//anon", "/memfd:", "/dev/zero", "/dev/shm/", "/anon_hugepage",
		"/SYSV",  "[anon",   "[heap]",    "[stack",
	};

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		if (text_starts_with(path, prefixes[i]))
			return true;
	}
	return !path[0];
}

static const struct adapter *recognize(const struct jit_process *process,
				       const struct mapping_info *mapping)
{
	if (process->adapter && !process->adapter->may_be_replaced)
		return NULL;
	for (size_t i = 0; i < adapter_count; i++) {
		if (adapters[i] != process->adapter && adapters[i]->recognize &&
		    adapters[i]->recognize(mapping))
			return adapters[i];
	}
	return NULL;
}

static struct error *consume_mapping(struct runtimes *runtimes, struct jit_process *process,
				     struct event *event)
{
	const struct mapping_info *mapping = &event->mapping;
	bool is_marker = mapping_is_jitdump_marker(mapping);

	if (!process)
		TRY(add_process(runtimes, event, &process));
	process->target.time = max_u64(process->target.time, event->time);
	if (is_marker)
		process->polled_round = 0; /* to finish a jitdump that this one replaces */
	if (process->target.is_sampled)
		TRY(jit_process_advance(process, event->time));

	const struct adapter *adapter = recognize(process, mapping);

	if (adapter)
		TRY(adopt(process, adapter));
	if (is_marker || may_hold_jit_code(mapping->path)) {
		process->has_jit = true;
		/* Now, while a container's root can still be had. */
		TRY(jit_process_identify(process));
	}
	if (is_marker) {
		TRY(code_files_take_marker(process, event));
		process->polled_round = 0;
	}
	if (process->is_adapter_open && process->adapter->observe)
		TRY(process->adapter->observe(&process->target, mapping));
	return NULL;
}

/* Sets `is_done` when nothing more can come from the process. */
static struct error *run_process(struct jit_process *process, uint64_t time, bool *is_done)
{
	struct runtime_process *target = &process->target;

	/* Other threads can outlive the main one. */
	if (process->exit_time && !target->has_exited) {
		if (process->has_jit && runtime_is_alive(target))
			process->exit_time = max_u64(process->exit_time, time);
		else
			target->has_exited = true;
	}
	if (process->has_jit)
		TRY(jit_process_advance(process, time));
	if (!target->has_exited)
		return NULL;
	TRY(jit_process_stop(process));
	*is_done = time >= max_u64(process->exit_time, process->target.sample_time) +
				   (target->is_busy ? EXIT_PATIENCE : EXIT_LINGER);
	return NULL;
}

/* Finds the processes whose exit was lost. */
static struct error *sweep(struct runtimes *runtimes)
{
	if (runtimes->time < runtimes->sweep_time)
		return NULL;
	runtimes->sweep_time = runtimes->time + SWEEP_INTERVAL;
	hash_map_for_each(entry, &runtimes->processes) {
		struct jit_process *process = entry->pointer;

		if (!process->exit_time && kill(process->target.pid, 0) < 0 && errno == ESRCH) {
			process->exit_time = clock_now();
			TRY(watch(process));
		}
	}
	return NULL;
}

static struct error *poll_sessions(struct runtimes *runtimes)
{
	for (size_t i = 0; runtimes->options.is_live && i < adapter_count; i++) {
		if (adapters[i]->poll_session)
			TRY(adapters[i]->poll_session(&runtimes->sessions[i]));
	}
	return NULL;
}

static struct error *consume_round(struct runtimes *runtimes, uint64_t time)
{
	CLEANUP(vector_deinit) VECTOR(struct jit_process *) done = {};

	TRY(poll_sessions(runtimes));
	if (runtimes->options.is_live)
		TRY(sweep(runtimes));
	hash_map_for_each(entry, &runtimes->watched) {
		bool is_done = false;

		TRY(run_process(entry->pointer, time, &is_done));
		if (is_done)
			TRY_ALLOC(vector_push(&done, entry->pointer));
	}
	vector_for_each(process, &done)
		TRY(remove_process(*process));
	runtimes->round++;
	return NULL;
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct runtimes *runtimes = runtimes_of(sink);
	struct jit_process *process = hash_map_get(&runtimes->processes, event->pid);

	runtimes->time = max_u64(runtimes->time, event->time);
	if (event->kind == EVENT_ROUND)
		TRY(consume_round(runtimes, event->time));
	if (event->pid <= 0 || event->kind == EVENT_ROUND)
		return sink_consume(sink->next, event);
	switch (event->kind) {
	case EVENT_SAMPLE:
		if (process && process->has_jit) {
			TRY(demand_names(process, event->time));
			process->delivered_time = event->time;
		}
		break;
	case EVENT_FORK:
		return consume_fork(runtimes, process, event);
	case EVENT_NAME:
		if (process && event->name.is_exec && is_made_up(runtimes, event))
			return start_over(process, event);
		TRY(consume_name(runtimes, process, event));
		break;
	case EVENT_EXIT:
		if (process && event->pid == event->tid) {
			process->exit_time = event->time ?: 1;
			TRY(watch(process));
		}
		break;
	case EVENT_MAPPING:
		TRY(consume_mapping(runtimes, process, event));
		break;
	default:
		break;
	}
	return sink_consume(sink->next, event);
}

static struct error *begin(struct sink *sink, const struct stream_info *info)
{
	runtimes_of(sink)->info = info;
	return NULL;
}

/* Gives the adapters that are still waiting for names a bounded time to get them. */
static struct error *wait_for_busy(struct runtimes *runtimes)
{
	uint64_t deadline = clock_now() + FINISH_PATIENCE;

	for (bool is_busy = true; is_busy && clock_now() < deadline;) {
		is_busy = false;
		runtimes->round++;
		TRY(poll_sessions(runtimes));
		hash_map_for_each(entry, &runtimes->watched) {
			struct jit_process *process = entry->pointer;

			if (process->target.is_busy)
				TRY(jit_process_advance(process, clock_now()));
			is_busy |= process->target.is_busy;
		}
		if (is_busy)
			nanosleep(&(struct timespec){ .tv_nsec = FINISH_POLL_INTERVAL }, NULL);
	}
	return NULL;
}

static void release_everything(struct runtimes *runtimes)
{
	hash_map_for_each(entry, &runtimes->processes)
		jit_process_destroy(entry->pointer);
	hash_map_deinit(&runtimes->processes);
	hash_map_deinit(&runtimes->watched);
	for (size_t i = 0; i < adapter_count && !runtimes->is_finished; i++) {
		if (adapters[i]->close_session)
			adapters[i]->close_session(&runtimes->sessions[i]);
	}
	runtimes->is_finished = true;
	launch_deinit(&runtimes->launch);
}

static struct error *finish(struct sink *sink)
{
	struct runtimes *runtimes = runtimes_of(sink);

	TRY(poll_sessions(runtimes));
	hash_map_for_each(entry, &runtimes->watched) {
		struct jit_process *process = entry->pointer;

		process->target.time = max_u64(process->target.time, runtimes->time);
		process->target.has_exited =
			process->has_jit && !runtime_is_alive(&process->target);
		TRY(jit_process_stop(process));
	}
	TRY(wait_for_busy(runtimes));
	hash_map_for_each(entry, &runtimes->watched)
		TRY(jit_process_drain(entry->pointer));
	release_everything(runtimes);
	return NULL;
}

static const struct sink_operations operations = {
	.begin = begin,
	.consume = consume,
	.finish = finish,
};

struct error *runtimes_create(const struct runtimes_options *options, struct sink *next,
			      struct runtimes **out)
{
	struct runtimes *runtimes =
		calloc(1, sizeof(*runtimes) + adapter_count * sizeof(*runtimes->sessions));

	TRY_ALLOC(runtimes);
	runtimes->stage = (struct sink){ &operations, next };
	runtimes->options = *options;
	runtimes->round = 1;
	for (size_t i = 0; i < adapter_count; i++) {
		runtimes->sessions[i].options = &runtimes->options;
		runtimes->sessions[i].start_time = clock_now();
	}
	*out = runtimes;
	return NULL;
}

void runtimes_destroy(struct runtimes *runtimes)
{
	if (!runtimes)
		return;
	release_everything(runtimes);
	hash_map_deinit(&runtimes->roots);
	hash_map_deinit(&runtimes->notice_counts);
	free(runtimes);
}

struct sink *runtimes_stage(struct runtimes *runtimes)
{
	return &runtimes->stage;
}

uint64_t runtimes_horizon(struct runtimes *runtimes)
{
	uint64_t horizon = UINT64_MAX;

	for (size_t i = 0; i < adapter_count && !runtimes->is_finished; i++) {
		if (adapters[i]->horizon)
			horizon = min_u64(horizon, adapters[i]->horizon(&runtimes->sessions[i]));
	}
	return horizon;
}

struct error *runtimes_launch_environment(struct runtimes *runtimes, char *const *base,
					  const struct file_owner *user, char *const **out)
{
	struct launch *launch = &runtimes->launch;

	if (runtimes->launch_time)
		return error_create("a recording can launch only one command");
	runtimes->launch_time = clock_now();
	launch->logger = runtimes->options.logger;
	if (user) {
		runtimes->launch_user = *user;
		launch->user = &runtimes->launch_user;
	}
	TRY(launch_init(launch, base));
	for (size_t i = 0; i < adapter_count; i++) {
		if (adapters[i]->configure)
			TRY(adapters[i]->configure(&runtimes->sessions[i], launch));
	}
	for (size_t i = 0; i < adapter_count; i++)
		runtimes->sessions[i].folder = launch->folder;
	*out = launch->variables.items;
	return NULL;
}

char *const *runtimes_launch_command(const struct runtimes *runtimes)
{
	return runtimes->launch.command.items ?: runtimes->options.command;
}
