/* Follows the stream's processes from birth to exit, and decides when each one's sources run. */
#include "runtimes/stage/runtimes.h"

#include <errno.h>
#include <signal.h>

#include "common/text.h"
#include "runtimes/code_files/code_files.h"
#include "runtimes/launch_policy.h"
#include "runtimes/stage/attach_limit.h"
#include "runtimes/stage/merge.h"
#include "symbolizer/elf/file.h"

/*
 * How long a process is kept after its exit: the stream may still hold samples of it, its adapter
 * may be busy, or its sources may be behind. The last two also delay the end of a recording.
 */
#define EXIT_LINGER (300 * MILLISECOND)
#define BUSY_EXIT_LINGER (750 * MILLISECOND)
#define BEHIND_TIMEOUT (2 * SECOND)
#define BUSY_TIMEOUT (5 * SECOND)
#define FINISH_POLL_INTERVAL (2 * MILLISECOND)
#define SWEEP_INTERVAL (30 * SECOND)

struct runtimes {
	struct sink stage;
	struct runtime_context context;
	bool is_live;
	struct targets *targets; /* a replay has its own, only for names and warnings */
	struct share unlimited;  /* for a replay */
	struct file_owner launch_user;
	uint64_t launch_time; /* 0 unless a launch environment was made */
	int command_pid;      /* until the stream has shown its exec */

	struct hash_map processes; /* by pid */
	struct hash_map watched;   /* those that have something to do each round */
	uint64_t round;            /* counted from 1 */
	uint64_t time;
	uint64_t sweep_time;
	bool is_finished;
	struct adapter_session sessions[]; /* one for each adapter */
};

static struct runtimes *runtimes_of(struct sink *sink)
{
	return container_of(sink, struct runtimes, stage);
}

static struct error *add_process(struct runtimes *runtimes, const struct event *event,
				 struct merged_process **out)
{
	cleanup_free struct merged_process *process = calloc(1, sizeof(*process));
	struct target *target =
		process ? targets_acquire(runtimes->targets, event->pid, event->time) : NULL;

	if (!target || !hash_map_put(&runtimes->processes, event->pid, process)) {
		target_release(target);
		return error_no_memory();
	}
	process->stage = &runtimes->stage;
	process->base = (struct runtime_process){
		.context = &runtimes->context,
		.target = target,
		.share = runtimes->is_live ? &target->share : &runtimes->unlimited,
		.inner_pid = event->pid,
		.time = event->time,
	};
	merge_init(process);
	*out = take(process);
	return NULL;
}

static void destroy_process(struct merged_process *process)
{
	struct runtime_process *base = &process->base;
	const struct launch *launch = &base->context->launch;

	merge_close(process);
	leftovers_remove(&base->leftovers, base->target, base->is_launched ? launch->user : NULL);
	/* An inner pid may stand for a process in each of several containers. */
	if (process->has_jit && base->is_launched && base->has_exited &&
	    base->inner_pid == base->target->pid)
		launch_remove_files_of(launch, base->inner_pid);
	target_release(base->target);
	free(process);
}

/* Delivers the process's last names, as far as its share of this round goes, and forgets it. */
static struct error *remove_process(struct runtimes *runtimes, struct merged_process *process)
{
	struct error *error = process->has_jit ? merge_stop(process) ?: merge_drain(process) : NULL;

	merge_report(process);
	hash_map_remove(&runtimes->processes, process->base.target->pid);
	hash_map_remove(&runtimes->watched, process->base.target->pid);
	destroy_process(process);
	return error;
}

static struct error *watch(struct runtimes *runtimes, struct merged_process *process)
{
	TRY_ALLOC(hash_map_put(&runtimes->watched, process->base.target->pid, process));
	return NULL;
}

/* Call this early, while a container's root can still be had. */
static void identify(const struct runtimes *runtimes, struct merged_process *process)
{
	struct runtime_process *base = &process->base;

	if (!runtimes->is_live || process->is_identified)
		return;
	process->is_identified = true;
	target_identify(base->target);
	base->inner_pid = base->target->inner_pid;
	base->birth_time = base->birth_time ?: base->target->birth_time;
}

static struct error *adopt(struct runtimes *runtimes, struct merged_process *process,
			   size_t adapter)
{
	const struct runtimes_options *options = &runtimes->context.options;
	const struct target *target = process->base.target;

	process->has_jit = true;
	identify(runtimes, process);
	process->base.may_attach =
		options->may_attach &&
		attach_limit_allows(options->attach_limit, target->pid, target->name);
	TRY(watch(runtimes, process));
	return merge_adopt(process, adapters[adapter], &runtimes->sessions[adapter]);
}

/* Catches a process's sources up for a sample, or for a child that takes its code along. */
static struct error *demand_names(struct runtimes *runtimes, struct merged_process *process,
				  uint64_t time)
{
	if (!process->base.is_sampled) {
		process->base.is_sampled = true;
		process->base.first_sample_time = time;
		process->round = 0;
		identify(runtimes, process);
		TRY(watch(runtimes, process));
	}
	process->base.sample_time = time;
	TRY(merge_advance(process, runtimes->round, time));
	merge_report_delay(process);
	return NULL;
}

/* perf stamps with 0 the forks and execs that it makes up for processes that it finds running. */
static bool is_made_up(const struct runtimes *runtimes, const struct event *event)
{
	return !runtimes->is_live && event->time == 0;
}

static struct error *consume_fork(struct runtimes *runtimes, struct merged_process *old,
				  struct event *event)
{
	int parent_pid = event->fork.parent_pid;
	struct merged_process *process;

	if (event->pid == parent_pid || event->pid != event->tid || is_made_up(runtimes, event))
		return sink_consume(runtimes->stage.next, event);
	if (old) {
		old->base.has_exited = true;
		TRY(remove_process(runtimes, old));
	}
	if (!runtimes->is_live)
		TRY(targets_note_fork(runtimes->targets, parent_pid, event->pid, event->time));

	struct merged_process *parent = hash_map_get(&runtimes->processes, parent_pid);
	const struct adapter *adapter = parent ? parent->base.adapter : NULL;
	bool inherits_runtime = adapter && adapter->survives_fork;

	if (parent && parent->has_jit && (inherits_runtime || !adapter || parent->base.is_sampled))
		TRY(demand_names(runtimes, parent, event->time));
	TRY(add_process(runtimes, event, &process));
	process->base.birth_time = process->base.start_time = event->time;
	if (parent) {
		process->has_jit = parent->has_jit;
		process->base.is_launched = parent->base.is_launched;
		process->base.owns_perf_map = inherits_runtime && parent->base.owns_perf_map;
		process->base.is_fork = true;
	}
	TRY(sink_consume(runtimes->stage.next, event));
	return inherits_runtime
		       ? adopt(runtimes, process, parent->base.session - runtimes->sessions)
		       : NULL;
}

static struct error *consume_exec(struct runtimes *runtimes, struct merged_process *old,
				  const struct event *event)
{
	struct leftovers leftovers = {};
	struct merged_process *process;
	bool is_launched = false;
	uint64_t birth_time = 0;

	if (old) {
		old->base.time = event->time;
		if (old->has_jit)
			TRY(merge_stop(old));
		/* A map made before the exec is the new image's, unless the old one used it. */
		birth_time = old->base.has_perf_map ? event->time : old->base.birth_time;
		is_launched = old->base.is_launched;
		/* The new image may be writing to the same files by now. */
		leftovers = old->base.leftovers;
		old->base.leftovers = (struct leftovers){};
		TRY(remove_process(runtimes, old));
	}
	/* The command's own fork comes before the recording starts. */
	if (event->pid == runtimes->command_pid) {
		runtimes->command_pid = 0;
		is_launched = runtimes->launch_time;
		birth_time = birth_time ?: runtimes->launch_time;
	}
	TRY(add_process(runtimes, event, &process));
	process->base.start_time = event->time;
	process->base.birth_time = birth_time;
	process->base.is_launched = is_launched;
	process->base.leftovers = leftovers;
	if (leftovers.files.count)
		identify(runtimes, process);
	return NULL;
}

static struct error *consume_name(struct runtimes *runtimes, struct merged_process *process,
				  struct event *event)
{
	bool is_exec = event->name.is_exec && event->pid == event->tid;

	if (is_exec && !is_made_up(runtimes, event))
		TRY(consume_exec(runtimes, process, event));
	if (!runtimes->is_live && event->pid == event->tid)
		TRY(targets_note_name(runtimes->targets, event->pid, event->time, event->name.text,
				      false));
	TRY(sink_consume(runtimes->stage.next, event));
	/* The symbolizer has now forgotten the process's code. */
	if (process && !event->name.keeps_code &&
	    (event->name.is_rescan || (is_exec && is_made_up(runtimes, event))))
		merge_restart(process, event->time);
	return NULL;
}

/* The first file that a process maps is its program. */
static struct error *recognize_program(struct runtimes *runtimes, struct merged_process *process,
				       const struct mapping_info *mapping)
{
	struct target_file opened = { -1 };

	if (process->is_program_known || mapping_kind_of(mapping->path) != MAPPING_FILE)
		return NULL;
	process->is_program_known = true;
	if (process->base.adapter || !runtimes->is_live || !runtimes->context.options.may_attach)
		return NULL;
	target_error_destroy(target_open(process->base.target, mapping->path, NULL, &opened));
	OWNED(elf_file) file = elf_file_from_fd(opened.fd);

	for (size_t i = 0; file && i < adapter_count; i++) {
		if (adapters[i]->recognize_program && adapters[i]->recognize_program(file)) {
			process->base.is_ahead_of_time = true;
			return adopt(runtimes, process, i);
		}
	}
	return NULL;
}

static struct error *recognize(struct runtimes *runtimes, struct merged_process *process,
			       const struct mapping_info *mapping)
{
	const struct adapter *present = process->base.adapter;

	for (size_t i = 0; i < adapter_count && (!present || present->may_be_replaced); i++) {
		if (adapters[i] != present && adapters[i]->recognize &&
		    adapters[i]->recognize(mapping))
			return adopt(runtimes, process, i);
	}
	return NULL;
}

static struct error *consume_mapping(struct runtimes *runtimes, struct merged_process *process,
				     struct event *event)
{
	bool is_marker = mapping_is_jitdump_marker(&event->mapping);

	if (!process)
		TRY(add_process(runtimes, event, &process));
	process->base.time = max_u64(process->base.time, event->time);
	if (is_marker)
		process->round = 0; /* to finish a jitdump that this one replaces */
	if (process->base.is_sampled)
		TRY(merge_advance(process, runtimes->round, event->time));
	TRY(recognize(runtimes, process, &event->mapping));
	TRY(recognize_program(runtimes, process, &event->mapping));
	if (is_marker || mapping_kind_of(event->mapping.path) != MAPPING_FILE) {
		process->has_jit = true;
		identify(runtimes, process);
	}
	return process->has_jit ? merge_observe(process, event) : NULL;
}

/* Sets `is_done` when nothing more can come from the process. */
static struct error *run_process(struct runtimes *runtimes, struct merged_process *process,
				 uint64_t time, bool *is_done)
{
	struct runtime_process *base = &process->base;

	/* Other threads can outlive the main one. */
	if (process->exit_time && !base->has_exited) {
		if (process->has_jit && runtime_is_alive(base))
			process->exit_time = max_u64(process->exit_time, time);
		else
			base->has_exited = true;
	}
	if (process->has_jit && base->has_exited)
		TRY(merge_stop(process));
	if (process->has_jit)
		TRY(merge_advance(process, runtimes->round, time));

	uint64_t linger = base->is_behind ? BEHIND_TIMEOUT
			  : base->is_busy ? BUSY_EXIT_LINGER
					  : EXIT_LINGER;

	*is_done =
		base->has_exited && time >= max_u64(process->exit_time, base->sample_time) + linger;
	return NULL;
}

/* Finds the processes whose exit was lost. */
static struct error *sweep(struct runtimes *runtimes)
{
	if (!runtimes->is_live || runtimes->time < runtimes->sweep_time)
		return NULL;
	runtimes->sweep_time = runtimes->time + SWEEP_INTERVAL;
	hash_map_for_each(entry, &runtimes->processes) {
		struct merged_process *process = entry->pointer;

		if (!process->exit_time && kill((int)entry->key, 0) < 0 && errno == ESRCH) {
			process->exit_time = clock_now();
			TRY(watch(runtimes, process));
		}
	}
	return NULL;
}

static void poll_sessions(struct runtimes *runtimes)
{
	for (size_t i = 0; runtimes->is_live && i < adapter_count; i++) {
		if (adapters[i]->poll_session)
			adapters[i]->poll_session(&runtimes->sessions[i]);
	}
}

static struct error *consume_round(struct runtimes *runtimes, uint64_t time)
{
	CLEANUP(vector_deinit) VECTOR(struct merged_process *) done = {};

	poll_sessions(runtimes);
	TRY(sweep(runtimes));
	hash_map_for_each(entry, &runtimes->watched) {
		bool is_done = false;

		TRY(run_process(runtimes, entry->pointer, time, &is_done));
		if (is_done)
			TRY_ALLOC(vector_push(&done, entry->pointer));
	}
	vector_for_each(process, &done)
		TRY(remove_process(runtimes, *process));
	runtimes->round++;
	runtimes->context.round_time = time;
	return NULL;
}

static struct error *consume(struct sink *sink, struct event *event)
{
	struct runtimes *runtimes = runtimes_of(sink);
	struct merged_process *process = hash_map_get(&runtimes->processes, event->pid);

	runtimes->time = max_u64(runtimes->time, event->time);
	if (event->kind == EVENT_ROUND)
		TRY(consume_round(runtimes, event->time));
	if (event->pid <= 0 || event->kind == EVENT_ROUND)
		return sink_consume(sink->next, event);
	switch (event->kind) {
	case EVENT_SAMPLE:
		if (process && process->has_jit) {
			TRY(demand_names(runtimes, process, event->time));
			process->base.delivered_time = event->time;
		}
		break;
	case EVENT_FORK:
		return consume_fork(runtimes, process, event);
	case EVENT_NAME:
		return consume_name(runtimes, process, event);
	case EVENT_EXIT:
		if (process && event->pid == event->tid) {
			process->exit_time = event->time ?: 1;
			TRY(watch(runtimes, process));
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
	struct runtimes *runtimes = runtimes_of(sink);

	runtimes->context.info = info;
	runtimes->context.has_monotonic_times =
		runtimes->is_live || (info->counter_count && info->counters[0].attr.use_clockid &&
				      info->counters[0].attr.clockid == CLOCK_MONOTONIC);
	return NULL;
}

/* Goes on with rounds, for a bounded time, while names are awaited or have yet to be read. */
static struct error *drain_all(struct runtimes *runtimes)
{
	uint64_t start = clock_now();

	for (bool is_first = true, has_more = true; has_more; is_first = false) {
		uint64_t waited = clock_now() - start;

		has_more = false;
		runtimes->round++;
		allowance_start_round(&runtimes->targets->allowance);
		poll_sessions(runtimes);
		hash_map_for_each(entry, &runtimes->watched) {
			struct merged_process *process = entry->pointer;
			const struct runtime_process *base = &process->base;

			if (base->is_busy && waited < BUSY_TIMEOUT)
				TRY(merge_advance(process, runtimes->round, clock_now()));
			else if (process->has_jit && (is_first || base->is_behind))
				TRY(merge_drain(process));
			has_more |= (base->is_busy && waited < BUSY_TIMEOUT) ||
				    (base->is_behind && waited < BEHIND_TIMEOUT);
		}
		if (has_more)
			nanosleep(&(struct timespec){ .tv_nsec = FINISH_POLL_INTERVAL }, NULL);
	}
	return NULL;
}

static void release_everything(struct runtimes *runtimes)
{
	hash_map_for_each(entry, &runtimes->processes)
		destroy_process(entry->pointer);
	hash_map_deinit(&runtimes->processes);
	hash_map_deinit(&runtimes->watched);
	for (size_t i = 0; i < adapter_count && !runtimes->is_finished; i++) {
		if (adapters[i]->close_session)
			adapters[i]->close_session(&runtimes->sessions[i]);
	}
	runtimes->is_finished = true;
	launch_deinit(&runtimes->context.launch);
}

static struct error *send_notice(void *context, int pid, const char *text)
{
	struct runtimes *runtimes = context;

	return sink_notice(runtimes->stage.next, runtimes->time, pid, "%s", text);
}

static struct error *finish(struct sink *sink)
{
	struct runtimes *runtimes = runtimes_of(sink);

	hash_map_for_each(entry, &runtimes->watched) {
		struct merged_process *process = entry->pointer;

		process->base.time = max_u64(process->base.time, runtimes->time);
		process->base.has_exited = process->has_jit && !runtime_is_alive(&process->base);
		if (process->has_jit)
			TRY(merge_stop(process));
	}
	TRY(drain_all(runtimes));
	hash_map_for_each(entry, &runtimes->watched) {
		struct merged_process *process = entry->pointer;

		if (process->has_jit)
			TRY(merge_drain(process));
		merge_report(process);
	}
	release_everything(runtimes);
	return runtimes->is_live
		       ? NULL
		       : targets_flush_notices(runtimes->targets, true, send_notice, runtimes);
}

struct error *runtimes_create(const struct runtimes_options *options, struct sink *next,
			      struct runtimes **out)
{
	cleanup_free struct runtimes *runtimes =
		calloc(1, sizeof(*runtimes) + adapter_count * sizeof(*runtimes->sessions));

	TRY_ALLOC(runtimes);
	runtimes->stage = SINK(next, .begin = begin, .consume = consume, .finish = finish);
	runtimes->context.options = *options;
	runtimes->targets = options->targets;
	runtimes->is_live = options->targets;
	runtimes->round = 1;
	if (!runtimes->is_live)
		TRY(targets_create(0, &runtimes->targets));
	for (size_t i = 0; i < adapter_count; i++)
		runtimes->sessions[i] = (struct adapter_session){ &runtimes->context.options,
								  .start_time = clock_now() };
	*out = take(runtimes);
	return NULL;
}

void runtimes_destroy(struct runtimes *runtimes)
{
	if (!runtimes)
		return;
	release_everything(runtimes);
	if (!runtimes->is_live)
		targets_destroy(runtimes->targets);
	hash_map_deinit(&runtimes->context.advice_counts);
	hash_map_deinit(&runtimes->context.advice_given);
	free(runtimes);
}

void runtimes_use_counters(struct runtimes *runtimes, const struct counter_info *counters,
			   uint32_t count, bool has_probes)
{
	struct runtimes_options *options = &runtimes->context.options;

	options->counters = counters;
	options->counter_count = count;
	options->has_probes = has_probes;
	/* To ask for these events is to ask for what it takes to get them. */
	options->may_attach |= options->may_probe && runtimes_want_calls(options);
	if (!options->may_probe && runtimes_want_calls(options))
		log_warning(options->logger, "without --attach, the whole machine gives only its "
					     "waits on futexes: other "
					     "locks, allocations and exceptions take probes, which "
					     "slow their processes");
}

const struct runtime_context *runtimes_context(const struct runtimes *runtimes)
{
	return &runtimes->context;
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
					  const struct file_owner *user,
					  enum reading_ability ability, char *const **out)
{
	struct launch *launch = &runtimes->context.launch;

	if (runtimes->launch_time)
		return error_create("a recording can launch only one command");
	runtimes->launch_time = clock_now();
	launch->logger = runtimes->context.options.logger;
	if (user) {
		runtimes->launch_user = *user;
		launch->user = &runtimes->launch_user;
	}
	TRY(launch_init(launch, base));
	TRY(launch_configure(launch, runtimes->sessions, ability));
	*out = launch->variables.items;
	return NULL;
}

char *const *runtimes_launch_command(const struct runtimes *runtimes)
{
	return runtimes->context.launch.command.items ?: runtimes->context.options.command;
}

void runtimes_note_command(struct runtimes *runtimes, int pid)
{
	runtimes->command_pid = pid;
}
