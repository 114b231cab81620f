#include "cli/stat/run.h"

#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "profile/build/runtime_summary.h"
#include "runtimes/launch_policy.h"
#include "session/child.h"
#include "target/procfs.h"

#define CHECK_INTERVAL (100 * MILLISECOND)
#define EXIT_GRACE (3 * SECOND)

struct run {
	const struct stat_request *request;
	struct selection selection;
	struct account account;
	struct child child;      /* the command, unless the session has it */
	struct session *session; /* NULL unless a runtime is to report */
	int command_fd;          /* a pidfd, or -1 */
	struct sink listener;
	struct runtime_summary runtime;

	VECTOR(struct counting) countings; /* one for each cgroup, or else one */
	VECTOR(struct count_row) earlier;  /* at the end of the last interval */
	uint64_t start;
	uint64_t interval_start;
	uint64_t interval_count;
	bool has_timed_out;
};

static void run_deinit(struct run *run)
{
	vector_for_each(counting, &run->countings)
		counting_deinit(counting);
	vector_deinit(&run->countings);
	vector_deinit(&run->earlier);
	session_destroy(run->session);
	child_deinit(&run->child);
	account_deinit(&run->account);
	close_pointer(&run->command_fd);
	runtime_summary_deinit(&run->runtime);
}

static struct error *note_runtime_event(struct sink *sink, struct event *event)
{
	struct run *run = container_of(sink, struct run, listener);

	/* A runtime also lists what it compiled before anyone listened. */
	return event->kind == EVENT_RUNTIME && event->time >= run->start
		       ? runtime_summary_add(&run->runtime, event->pid, event->time,
					     &event->runtime)
		       : NULL;
}

static bool is_managed(int pid)
{
	CLEANUP(procfs_maps_close) struct procfs_maps maps = procfs_maps_open(pid, true);

	return adapters_runtime_with_events(&maps) != RUNTIME_ID_NONE;
}

/* Listening costs the target a little, so only a runtime that has such events gets a session. */
static bool wants_session(const struct stat_request *request)
{
	const struct session_options *options = &request->sampling.options;
	const struct selection *selection = &options->sampler.selection;

	if (options->keeps_environment || request->rows != ROWS_MERGED ||
	    options->is_machine_wide || request->cgroups.count || selection->cpus.count ||
	    selection->tids.count)
		return false;
	vector_for_each(pid, &selection->pids) {
		if (is_managed(*pid))
			return true;
	}
	return options->command && !selection->pids.count &&
	       launch_has_runtime_events(options->command);
}

static struct error *fork_command(struct run *run, const struct session_options *options)
{
	if (options->user)
		TRY(account_init(&run->account, options->user));
	TRY(child_init(&run->child,
		       &(struct child_options){ options->command[0],
						options->user ? &run->account : NULL }));
	return child_set_program(&run->child, options->command,
				 options->user ? run->account.environment.items : environ);
}

static struct error *open_counters(struct run *run, uint64_t unsupported)
{
	const struct stat_request *request = run->request;
	struct counting_options options = { &run->selection, request->rows, request->skips_children,
					    request->sampling.options.delay };

	for (size_t i = 0; i < max_u64(request->cgroups.count, 1); i++) {
		run->selection.cgroup = request->cgroups.count ? request->cgroups.items[i] : NULL;
		TRY_ALLOC(vector_push(&run->countings,
				      (struct counting){ .unsupported = unsupported }));
		TRY(counting_open(&run->countings.items[i], &request->events, &options));
	}
	return NULL;
}

static struct error *prepare(struct run *run, uint64_t unsupported)
{
	struct session_options options = run->request->sampling.options;

	run->selection = options.sampler.selection;
	if (wants_session(run->request)) {
		options.sampler.events = "dummy:u";
		options.sampler.unwind = UNWIND_COPY;
		options.sampler.ring_pages = 1;
		options.delay = options.duration = 0;
		TRY(session_create(&options, &run->session));
	} else if (options.command) {
		TRY(fork_command(run, &options));
	}
	int pid = run->session ? session_command_pid(run->session) : run->child.pid;

	run->command_fd = pid ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
	if (!options.is_machine_wide && !selection_has_tasks(&run->selection) &&
	    !run->selection.cpus.count && !run->request->cgroups.count)
		run->selection.launched_pid = pid;
	return open_counters(run, unsupported);
}

static void enable(const struct run *run, bool is_enabled)
{
	vector_for_each(counting, &run->countings)
		counting_enable(counting, is_enabled);
}

static void add_count(struct stat_value *value, struct count count, bool scales)
{
	double share = scales && count.time_running < count.time_enabled
			       ? (double)count.time_running / (double)count.time_enabled
			       : 1;

	if (count.time_running)
		average_add(&value->scaled, (double)count.value / share);
	average_add(&value->running, (double)count.time_running);
	average_add(&value->enabled, (double)count.time_enabled);
}

static struct error *add_row(struct run *run, size_t index, const char *cgroup,
			     const struct count_row *now, bool is_interval,
			     struct stat_result *result)
{
	TRY_ALLOC(index < result->rows.count ||
		  vector_push(&result->rows, (struct stat_row){ now->cpu, "", cgroup }));
	TRY_ALLOC(index < run->earlier.count || vector_push(&run->earlier, (struct count_row){}));
	struct stat_row *row = &result->rows.items[index];

	if (now->tid >= 0)
		snprintf(row->thread, sizeof(row->thread), "%s-%d", now->thread_name, now->tid);
	for (size_t i = 0; i < result->counter_count; i++) {
		struct count before =
			is_interval ? run->earlier.items[index].counts[i] : (struct count){};
		const struct count *count = &now->counts[i];

		add_count(&row->values[i],
			  (struct count){ count->value - min_u64(count->value, before.value),
					  count->time_enabled -
						  min_u64(count->time_enabled, before.time_enabled),
					  count->time_running - min_u64(count->time_running,
									before.time_running) },
			  !run->request->skips_scaling);
	}
	run->earlier.items[index] = *now;
	return NULL;
}

static struct error *add_rows(struct run *run, bool is_interval, struct stat_result *result)
{
	size_t index = 0;

	for (size_t i = 0; i < run->countings.count; i++) {
		counting_read(&run->countings.items[i]);
		vector_for_each(row, &run->countings.items[i].rows)
			TRY(add_row(run, index++,
				    run->request->cgroups.count ? run->request->cgroups.items[i]
								: NULL,
				    row, is_interval, result));
	}
	return NULL;
}

static struct error *print_interval(struct run *run, const struct stat_result *totals)
{
	struct stat_result result = { .counter_count = totals->counter_count,
				      .unsupported = totals->unsupported };
	uint64_t now = clock_now();

	memcpy(result.counters, totals->counters, sizeof(result.counters));
	average_add(&result.elapsed, (double)(now - run->interval_start) / SECOND);
	run->interval_start = now;

	struct error *error = add_rows(run, true, &result);

	if (!error)
		stat_print_interval(&run->request->layout, &result,
				    (double)(now - run->start) / SECOND, !run->interval_count++);
	vector_deinit(&result.rows);
	return error;
}

static bool has_command_exited(const struct run *run)
{
	return run->command_fd >= 0 && poll(&(struct pollfd){ run->command_fd, POLLIN }, 1, 0) > 0;
}

static bool is_over(const struct run *run)
{
	struct procfs_stat stat;

	if (run->request->sampling.options.command)
		return has_command_exited(run);
	vector_for_each(pid, &run->selection.pids) {
		if (procfs_read_stat(*pid, &stat) && (stat.state != 'Z' || stat.thread_count > 1))
			return false;
	}
	vector_for_each(tid, &run->selection.tids) {
		if (procfs_thread_is_alive(*tid))
			return false;
	}
	return selection_has_tasks(&run->selection);
}

static struct error *wait_until(struct run *run, uint64_t deadline)
{
	struct pollfd watched[] = { { run->command_fd, POLLIN },
				    { run->session ? session_fd(run->session) : -1, POLLIN } };
	uint64_t wait = min_u64(deadline - min_u64(deadline, clock_now()), CHECK_INTERVAL);

	ppoll(watched, ARRAY_SIZE(watched), &(struct timespec){ .tv_nsec = (long)wait }, NULL);
	return run->session && !has_command_exited(run) ? session_deliver(run->session) : NULL;
}

static struct error *count(struct run *run, const struct stat_result *result)
{
	const struct stat_request *request = run->request;
	uint64_t interval = request->interval * MILLISECOND;
	uint64_t duration = request->sampling.options.duration;

	if (request->sampling.options.delay) {
		uint64_t end = clock_now() + request->sampling.options.delay;

		while (clock_now() < end && !is_over(run) && !sampling_is_interrupted())
			TRY(wait_until(run, end));
		enable(run, true);
		run->start = run->interval_start = clock_now();
	}
	uint64_t end = duration ? run->start + duration : UINT64_MAX;

	while (!is_over(run) && !sampling_is_interrupted() && !run->has_timed_out) {
		uint64_t due =
			interval ? run->start + (run->interval_count + 1) * interval : UINT64_MAX;

		TRY(wait_until(run, min_u64(due, end)));
		if (clock_now() >= due)
			TRY(print_interval(run, result));
		run->has_timed_out =
			clock_now() >= end ||
			(request->interval_count && run->interval_count == request->interval_count);
	}
	return NULL;
}

static double seconds_of(struct timeval time)
{
	return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

static struct error *finish(struct run *run, struct stat_result *result, int *status)
{
	const struct runtime_summary *runtime = &run->runtime;

	if (run->session) {
		TRY(session_finish(run->session));
	} else if (run->child.pid && !child_has_exited(&run->child)) {
		/* A Ctrl-C has reached the command too. */
		poll(&(struct pollfd){ run->command_fd, POLLIN }, 1,
		     run->has_timed_out ? 0 : CHECK_INTERVAL / MILLISECOND);
		kill(run->child.pid, SIGTERM);
		poll(&(struct pollfd){ run->command_fd, POLLIN }, 1, EXIT_GRACE / MILLISECOND);
		child_has_exited(&run->child);
	}
	*status = run->has_timed_out ? 0
		  : run->session     ? session_exit_status(run->session)
				     : run->child.exit_status;
	if (!runtime->events)
		return NULL;
	average_add(&result->runtime[FIGURE_COLLECTIONS], (double)runtime->counts[RUNTIME_GC]);
	average_add(&result->runtime[FIGURE_PAUSE_TIME], (double)runtime->durations[RUNTIME_GC]);
	average_add(&result->runtime[FIGURE_COMPILATIONS], (double)runtime->counts[RUNTIME_JIT]);
	average_add(&result->runtime[FIGURE_COMPILE_TIME], (double)runtime->durations[RUNTIME_JIT]);
	return NULL;
}

struct error *stat_run(const struct stat_request *request, struct stat_result *result, int *status)
{
	CLEANUP(run_deinit)
	struct run run = { request, .command_fd = -1,
			   .listener = SINK(NULL, .consume = note_runtime_event) };
	struct rusage before;
	struct rusage after;

	TRY(prepare(&run, result->unsupported));
	sampling_catch_signals();
	getrusage(RUSAGE_CHILDREN, &before);
	run.start = run.interval_start = clock_now();
	if (run.session)
		TRY(session_start(run.session, &run.listener));
	else if (run.child.pid)
		TRY(child_release(&run.child));
	OWNED(error) failure = count(&run, result);

	enable(&run, false);
	average_add(&result->elapsed, (double)(clock_now() - run.start) / SECOND);
	if (!failure && request->interval &&
	    !(request->interval_count && run.interval_count == request->interval_count))
		failure = print_interval(&run, result);
	failure = failure ?: add_rows(&run, false, result);
	TRY(finish(&run, result, status));
	getrusage(RUSAGE_CHILDREN, &after);
	if (run.selection.launched_pid) {
		average_add(&result->user,
			    seconds_of(after.ru_utime) - seconds_of(before.ru_utime));
		average_add(&result->system,
			    seconds_of(after.ru_stime) - seconds_of(before.ru_stime));
	}
	return take(failure);
}
