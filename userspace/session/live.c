#include "session/session.h"

#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "common/clock.h"
#include "common/cursor.h"
#include "formats/perf/cache/build_id_cache.h"
#include "pipeline/pipeline.h"
#include "pipeline/proc_scan.h"
#include "runtimes/adapter.h"
#include "runtimes/stage/runtimes.h"
#include "sampler/bpf/program.h"
#include "sampler/sampler.h"
#include "session/child.h"
#include "target/procfs.h"

/* How long a command gets to exit. A JVM, for one, writes its method names as it exits. */
#define SIGTERM_GRACE (3 * SECOND)
#define SIGINT_GRACE (200 * MILLISECOND)
#define HURRY_TIME (10 * SECOND)
#define LONGEST_WAIT (250 * MILLISECOND)

struct session {
	struct session_options options;
	/* Until the start, warnings are held back, so that a failure is the only line. */
	struct logger logger;
	const struct logger *user_logger;
	struct buffer held_warnings;
	bool has_started;

	struct targets *targets;
	struct symbolizer *symbolizer;
	struct sink *proc_scan; /* the first stage */
	struct runtimes *runtimes;
	struct sampler *sampler;
	struct chooser *chooser;  /* NULL without a policy */
	struct pipeline pipeline; /* comes after the runtimes */

	struct account account;
	struct child child;
	int_vector pidfds; /* of the processes whose exit ends the session */
	size_t exit_count; /* of those */
	int epoll_fd;      /* waits for those and for the sampler */

	struct utsname system;
	struct stream_info info;
	uint64_t resume_time; /* 0 unless it is waiting out the delay */
	uint64_t end_time;
	bool has_timed_out;
};

static void pass_warning(void *context, const char *message)
{
	struct session *session = context;

	if (session->has_started)
		log_warning(session->user_logger, "%s", message);
	else
		buffer_string(&session->held_warnings, message);
}

static void release_warnings(struct session *session)
{
	struct cursor held = cursor_over(session->held_warnings.data, session->held_warnings.size);

	session->has_started = true;
	while (cursor_remaining(&held))
		pass_warning(session, cursor_string(&held));
}

static struct error *watch_fd(struct session *session, int fd, uint32_t flags)
{
	struct epoll_event event = { .events = EPOLLIN | flags, .data.fd = fd };

	if (epoll_ctl(session->epoll_fd, EPOLL_CTL_ADD, fd, &event) != 0)
		return error_from_errno(errno, "cannot wait for samples");
	return NULL;
}

static struct error *watch_process(struct session *session, int pid)
{
	cleanup_close int fd = (int)syscall(SYS_pidfd_open, pid, 0);

	if (fd < 0 && (errno == EMFILE || errno == ENFILE))
		return error_from_errno(errno, "cannot watch pid %d", pid);
	if (fd < 0)
		return NULL;
	TRY_ALLOC(vector_push(&session->pidfds, fd));
	return watch_fd(session, take_fd(&fd), EPOLLONESHOT);
}

static bool selects_command(const struct session_options *options)
{
	const struct selection *selection = &options->sampler.selection;

	return options->command && !options->is_machine_wide && !selection_has_tasks(selection) &&
	       !selection->cgroup && !selection->cpus.count;
}

static struct error *create_runtimes(struct session *session)
{
	const struct session_options *options = &session->options;
	const struct selection *selection = &options->sampler.selection;
	struct runtimes_options runtimes = {
		.logger = options->sampler.logger,
		.targets = session->targets,
		.may_attach = options->attaches || selection_has_tasks(selection) ||
			      (selects_command(options) && !options->keeps_environment),
		.may_probe = options->attaches || selection_has_tasks(selection) ||
			     selection->cgroup || selects_command(options),
		.delay = options->delay,
		.threads = &selection->tids,
		.attach_limit = options->attach_limit,
		.wants_lines = options->wants_lines || options->keeps_code,
		.nettrace_path = options->nettrace_path,
		.sudo_user = options->sudo_user,
		.command = options->command,
		.injected_runtimes = options->injected_runtimes,
	};

	return runtimes_create(&runtimes, NULL, &session->runtimes);
}

static struct error *fork_command(struct session *session)
{
	struct session_options *options = &session->options;
	struct child_options child = {
		.name = options->command[0],
		.prints_to_stderr = options->prints_to_stderr,
		.avoids_terminal = options->avoids_terminal,
	};

	if (options->user) {
		TRY(account_init(&session->account, options->user));
		child.account = &session->account;
	}
	TRY(child_init(&session->child, &child));
	TRY(targets_note_fork(session->targets, getpid(), session->child.pid, clock_now()));
	runtimes_note_command(session->runtimes, session->child.pid);
	if (selects_command(options))
		options->sampler.selection.launched_pid = session->child.pid;
	return watch_process(session, session->child.pid);
}

static enum reading_ability reading_ability(struct session *session)
{
	if (!child_is_readable(&session->child))
		return READS_NO_MEMORY;
	if (session->options.sampler.unwind == UNWIND_FRAME_POINTERS)
		return READS_NO_FRAMES;
	return sampler_walker_table(session->sampler) ? READS_ALL : READS_WITHOUT_BPF;
}

/* Comes after the sampler, since only that knows whether there is BPF. */
static struct error *prepare_command(struct session *session)
{
	const struct session_options *options = &session->options;
	char *const *environment = options->user ? session->account.environment.items : environ;

	if (!options->keeps_environment)
		TRY(runtimes_launch_environment(session->runtimes, environment,
						options->user ? &session->account.ids : NULL,
						reading_ability(session), &environment));
	return child_set_program(&session->child, runtimes_launch_command(session->runtimes),
				 environment);
}

/* After a failure the symbolizer reads the kernel's own list, so nothing is lost. */
static void save_kallsyms(const void *context, const struct build_id *kernel)
{
	const struct session_options *options = context;
	struct build_id_cache cache = { options->build_id_cache, options->cache_owner };

	if (cache.folder && options->saves_kallsyms)
		error_destroy(build_id_cache_store_kallsyms(&cache, kernel));
}

struct error *session_create(const struct session_options *options, struct session **out)
{
	OWNED(session) session = calloc(1, sizeof(*session));
	TRY_ALLOC(session);

	struct symbolizer_options symbolizer = {
		.logger = &session->logger,
		.is_live = true,
		.build_id_cache = options->build_id_cache,
		.memory_budget = options->memory_budget,
		.runtime_of_file = adapters_runtime_of_file,
		.save_kallsyms = save_kallsyms,
		.save_context = &session->options,
	};

	session->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (session->epoll_fd < 0)
		return error_from_errno(errno, "cannot wait for samples");
	session->logger = (struct logger){ pass_warning, session };
	session->user_logger = options->sampler.logger;
	session->options = *options;
	session->options.sampler.logger = &session->logger;
	session->options.sampler.starts_paused = options->delay;
	session->options.sampler.max_stack = options->sampler.max_stack ?: DEFAULT_MAX_STACK;
	TRY(targets_create(0, &session->targets));
	symbolizer.targets = session->targets;
	TRY(create_runtimes(session));
	if (options->command)
		TRY(fork_command(session));
	TRY(sampler_create(&session->options.sampler, &session->sampler));
	session->info.counters = sampler_counters(session->sampler, &session->info.counter_count);
	runtimes_use_counters(session->runtimes, session->info.counters,
			      session->info.counter_count, sampler_program(session->sampler));
	if (options->command)
		TRY(prepare_command(session));
	for (size_t i = 0; i < options->sampler.selection.pids.count && !options->command; i++)
		TRY(watch_process(session, options->sampler.selection.pids.items[i]));
	TRY(symbolizer_create(&symbolizer, &session->symbolizer));
	*out = take(session);
	return NULL;
}

void session_destroy(struct session *session)
{
	if (!session)
		return;
	child_deinit(&session->child);
	runtimes_destroy(session->runtimes);
	pipeline_deinit(&session->pipeline);
	chooser_destroy(session->chooser);
	sampler_destroy(session->sampler);
	sink_destroy(session->proc_scan);
	symbolizer_destroy(session->symbolizer);
	targets_destroy(session->targets);
	account_deinit(&session->account);
	vector_for_each(fd, &session->pidfds)
		close(*fd);
	vector_deinit(&session->pidfds);
	close_pointer(&session->epoll_fd);
	buffer_deinit(&session->held_warnings);
	free(session);
}

static struct error *build_pipeline(struct session *session, struct sink *sink)
{
	const struct sampler_options *sampler = &session->options.sampler;
	const struct runtime_context *context = runtimes_context(session->runtimes);
	struct prober_options prober = { sampler_program(session->sampler), &context->options,
					 &context->launch, session->options.command,
					 sampler->selection.launched_pid };
	struct service_options services = session->options.services;
	struct pipeline_options options = {
		.symbolizer = session->symbolizer,
		.max_stack = sampler->max_stack,
		.is_live = true,
		.keeps_code = session->options.keeps_code,
		.targets = session->targets,
		.page_misses = sampler_tuning(sampler)->page_misses,
		.rule_cache = sampler_rule_cache(session->sampler),
		.walkers = sampler_walker_table(session->sampler),
		.waits = sampler->wants_off_cpu || runtimes_counter(&context->options, COUNTER_LOCK)
				 ? sampler_span(session->sampler)
				 : NULL,
		.prober = prober.program && runtimes_want_calls(&context->options) ? &prober : NULL,
		.services = &services,
		.chooser = session->chooser,
	};

	services.host = services.labels_every_process ? session->info.hostname : NULL;
	services.targets = session->targets;
	services.fixed =
		(struct label_set){ session->options.labels.data, session->options.labels.size };
	TRY(pipeline_init(&session->pipeline, &options, sink));
	runtimes_stage(session->runtimes)->next = session->pipeline.first;
	return proc_scan_create(&sampler->selection, session->targets, session->symbolizer,
				runtimes_stage(session->runtimes), &session->proc_scan);
}

static void describe_machine(struct session *session)
{
	uname(&session->system);
	session->info = (struct stream_info){
		.arch = ARCH_HOST,
		.machine = session->system.machine,
		.hostname = session->system.nodename,
		.kernel_release = session->system.release,
		.command_line = session->options.command_line,
		.cpu_count = sysconf(_SC_NPROCESSORS_CONF),
		.anchor_time = clock_now(),
		.anchor_wall_time = clock_read(CLOCK_REALTIME),
	};
	session->info.counters = sampler_counters(session->sampler, &session->info.counter_count);
}

struct error *session_start(struct session *session, struct sink *sink)
{
	const struct session_options *options = &session->options;

	release_warnings(session);
	describe_machine(session);
	TRY(build_pipeline(session, sink));
	TRY(symbolizer_map_running_kernel(session->symbolizer));
	TRY(sink_begin(session->proc_scan, &session->info));
	TRY(proc_scan_start(session->proc_scan, sampler_time(session->sampler)));
	TRY(sampler_start(session->sampler, session->proc_scan));
	TRY(watch_fd(session, sampler_fd(session->sampler), 0));

	uint64_t start = clock_now() + options->delay;

	session->resume_time = options->delay ? start : 0;
	session->end_time = options->duration ? start + options->duration : UINT64_MAX;
	return options->command ? child_release(&session->child) : NULL;
}

/*
 * Samples wait for a runtime to list its methods, since precompiled ones cannot be named later. An
 * agent gives up those few names sooner, as one slow process would hold up a whole machine's.
 */
static uint64_t horizon_of(struct session *session)
{
	uint64_t horizon = runtimes_horizon(session->runtimes);
	uint64_t longest = sampler_tuning(&session->options.sampler)->longest_hold;

	return longest ? max_u64(horizon, clock_now() - longest) : horizon;
}

int session_fd(const struct session *session)
{
	return session->epoll_fd;
}

static int milliseconds_until(uint64_t deadline)
{
	uint64_t wait = min_u64(deadline - min_u64(deadline, clock_now()), LONGEST_WAIT);

	return (int)((wait + MILLISECOND - 1) / MILLISECOND);
}

int session_timeout(const struct session *session)
{
	return milliseconds_until(session->resume_time ?: session->end_time);
}

/* Waits for up to `timeout` milliseconds, or for a signal. */
static struct error *run_round(struct session *session, int timeout)
{
	struct epoll_event events[16];
	int count = epoll_wait(session->epoll_fd, events, ARRAY_SIZE(events), timeout);

	for (int i = 0; i < count; i++)
		session->exit_count += events[i].data.fd != sampler_fd(session->sampler);
	if (session->resume_time && clock_now() >= session->resume_time) {
		session->resume_time = 0;
		TRY(sampler_resume(session->sampler));
		if (session->options.duration)
			session->end_time = clock_now() + session->options.duration;
	}
	/* Generated code can be read only while its process lives, and more such may follow. */
	if (session->targets->early_exit_time)
		sampler_hurry(session->sampler, session->targets->early_exit_time + HURRY_TIME);
	return sampler_deliver(session->sampler, horizon_of(session));
}

struct error *session_deliver(struct session *session)
{
	return run_round(session, 0);
}

struct error *session_poll(struct session *session)
{
	return run_round(session, session_timeout(session));
}

bool session_is_over(struct session *session)
{
	const struct selection *selection = &session->options.sampler.selection;

	if (session->options.command && child_has_exited(&session->child))
		return true;
	if (clock_now() >= session->end_time) {
		session->has_timed_out = true;
		return true;
	}
	if (session->options.command || !selection_has_tasks(selection) ||
	    session->exit_count < session->pidfds.count)
		return false;
	vector_for_each(tid, &selection->tids) {
		if (procfs_thread_is_alive(*tid))
			return false;
	}
	return true;
}

static struct error *await_exit(struct session *session, uint64_t grace)
{
	uint64_t deadline = clock_now() + grace;

	while (!child_has_exited(&session->child) && clock_now() < deadline)
		TRY(run_round(session, milliseconds_until(deadline)));
	return NULL;
}

static struct error *end_command(struct session *session)
{
	/* A Ctrl-C has reached the command too, and its own status should be the result. */
	if (!session->has_timed_out)
		TRY(await_exit(session, SIGINT_GRACE));
	if (child_has_exited(&session->child))
		return NULL;
	kill(session->child.pid, SIGTERM);
	TRY(await_exit(session, SIGTERM_GRACE));
	if (!child_has_exited(&session->child))
		log_warning(session->options.sampler.logger,
			    "%s (pid %d) has not exited on SIGTERM, and runs on",
			    session->child.name, session->child.pid);
	return NULL;
}

struct error *session_finish(struct session *session)
{
	session->resume_time = 0;
	sampler_end_sampling(session->sampler);

	uint64_t last_sample_time = clock_now();

	if (session->options.command)
		TRY(end_command(session));
	/* A runtime may still owe the methods of the last samples. It bounds this wait. */
	while (runtimes_horizon(session->runtimes) < last_sample_time)
		TRY(run_round(session, 10));
	TRY(sampler_stop(session->sampler));
	return sink_finish(runtimes_stage(session->runtimes));
}

int session_command_pid(const struct session *session)
{
	return session->child.pid;
}

int session_exit_status(const struct session *session)
{
	return session->has_timed_out ? 0 : session->child.exit_status;
}

void session_limit_target_memory(struct session *session, size_t size)
{
	session->targets->allowance.memory_limit = size;
}

struct symbolizer *session_symbolizer(struct session *session)
{
	return session->symbolizer;
}

void session_slow_down(struct session *session, uint32_t divisor)
{
	sampler_slow_down(session->sampler, divisor);
}

const struct counter_info *session_counters(const struct session *session, uint32_t *count)
{
	return sampler_counters(session->sampler, count);
}

struct error *session_set_policy(struct session *session, const struct service_policy *policy)
{
	struct program *program = sampler_program(session->sampler);

	if (!session->chooser)
		TRY(chooser_create(program ? program_skipped(program) : NULL, &session->chooser));
	sampler_set_frequencies(session->sampler, policy->frequencies);
	chooser_set_policy(session->chooser, policy, session->has_started ? clock_now() : 0);
	return NULL;
}

size_t session_queued_bytes(const struct session *session)
{
	return sampler_queued_bytes(session->sampler);
}
