#include "session/session.h"

#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "common/clock.h"
#include "common/cursor.h"
#include "pipeline/proc_scan.h"
#include "sampler/bpf/program.h"
#include "session/child.h"
#include "session/shard.h"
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

	struct sampler *sampler;
	struct sink *first;    /* takes its stream */
	struct router *router; /* NULL with one shard */
	struct shard shards[MAX_SHARDS];
	uint32_t shard_count;
	struct chooser *chooser; /* NULL without a policy */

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
	TRY(targets_note_fork(session->shards->targets, getpid(), session->child.pid, clock_now()));
	runtimes_note_command(session->shards->runtimes, session->child.pid);
	if (session_selects_command(options))
		options->sampler.selection.launched_pid = session->child.pid;
	return watch_process(session, session->child.pid);
}

static enum reading_ability reading_ability(struct session *session)
{
	if (!child_is_readable(&session->child))
		return READS_NO_MEMORY;
	if (session->options.sampler.unwind == UNWIND_FRAME_POINTERS)
		return READS_NO_FRAMES;
	return sampler_walkers(session->sampler) ? READS_ALL : READS_WITHOUT_BPF;
}

/* Comes after the sampler, since only that knows whether there is BPF. */
static struct error *prepare_command(struct session *session)
{
	const struct session_options *options = &session->options;
	char *const *environment = options->user ? session->account.environment.items : environ;

	if (!options->keeps_environment)
		TRY(runtimes_launch_environment(session->shards->runtimes, environment,
						options->user ? &session->account.ids : NULL,
						reading_ability(session), &environment));
	return child_set_program(&session->child,
				 runtimes_launch_command(session->shards->runtimes), environment);
}

/* The first was needed before the sampler, for the command. */
static struct error *add_shards(struct session *session)
{
	TRY(shards_choose_count(&session->options, session->sampler, &session->shard_count));
	for (uint32_t i = 1; i < session->shard_count; i++)
		TRY(shard_init(&session->shards[i], i, &session->options));
	for (uint32_t i = 0; i < session->shard_count; i++)
		runtimes_use_counters(session->shards[i].runtimes, session->info.counters,
				      session->info.counter_count,
				      sampler_program(session->sampler));
	return NULL;
}

struct error *session_create(const struct session_options *options, struct session **out)
{
	OWNED(session) session = calloc(1, sizeof(*session));
	TRY_ALLOC(session);

	session->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (session->epoll_fd < 0)
		return error_from_errno(errno, "cannot wait for samples");
	session->logger = (struct logger){ pass_warning, session };
	session->user_logger = options->sampler.logger;
	session->options = *options;
	session->options.sampler.logger = &session->logger;
	session->options.sampler.starts_paused = options->delay;
	session->options.sampler.max_stack = options->sampler.max_stack ?: DEFAULT_MAX_STACK;
	session->shard_count = 1;
	TRY(shard_init(session->shards, 0, &session->options));
	if (options->command)
		TRY(fork_command(session));
	TRY(sampler_create(&session->options.sampler, &session->sampler));
	session->info.counters = sampler_counters(session->sampler, &session->info.counter_count);
	TRY(add_shards(session));
	if (options->command)
		TRY(prepare_command(session));
	for (size_t i = 0; i < options->sampler.selection.pids.count && !options->command; i++)
		TRY(watch_process(session, options->sampler.selection.pids.items[i]));
	*out = take(session);
	return NULL;
}

void session_destroy(struct session *session)
{
	if (!session)
		return;
	child_deinit(&session->child);
	router_destroy(session->router);
	for (uint32_t i = 0; i < session->shard_count; i++)
		shard_deinit(&session->shards[i]);
	chooser_destroy(session->chooser);
	sampler_destroy(session->sampler);
	account_deinit(&session->account);
	vector_for_each(fd, &session->pidfds)
		close(*fd);
	vector_deinit(&session->pidfds);
	close_pointer(&session->epoll_fd);
	buffer_deinit(&session->held_warnings);
	free(session);
}

static struct error *connect_shards(struct session *session, struct sink *sink)
{
	const struct session_options *options = &session->options;

	if (session->shard_count > 1)
		TRY(router_create(session->shard_count, options->shard_count != 0, sink,
				  &session->router));

	struct router *router = session->router;

	for (uint32_t i = 0; i < session->shard_count; i++) {
		TRY(shard_connect(&session->shards[i], options, session->sampler, session->chooser,
				  session->info.hostname, router ? router_exit(router, i) : sink));
		if (router)
			router_connect(router, i, session->shards[i].first);
	}
	if (router && options->command)
		router_assign(router, session->child.pid, 0);
	session->first = router ? router_sink(router) : session->shards->first;
	return NULL;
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
	TRY(connect_shards(session, sink));
	TRY(sink_begin(session->first, &session->info));
	for (uint32_t i = 0; i < session->shard_count; i++)
		TRY(proc_scan_start(session->shards[i].first, sampler_time(session->sampler),
				    session->router, i));
	TRY(sampler_start(session->sampler, session->first));
	TRY(watch_fd(session, sampler_fd(session->sampler), 0));

	uint64_t start = clock_now() + options->delay;

	session->resume_time = options->delay ? start : 0;
	session->end_time = options->duration ? start + options->duration : UINT64_MAX;
	return options->command ? child_release(&session->child) : NULL;
}

static uint64_t horizon_of_runtimes(struct session *session)
{
	uint64_t horizon = UINT64_MAX;

	for (uint32_t i = 0; i < session->shard_count; i++)
		horizon = min_u64(horizon, runtimes_horizon(session->shards[i].runtimes));
	return horizon;
}

/*
 * Samples wait for a runtime to list its methods, since precompiled ones cannot be named later. An
 * agent gives up those few names sooner, as one slow process would hold up a whole machine's.
 */
static uint64_t horizon_of(struct session *session)
{
	uint64_t horizon = horizon_of_runtimes(session);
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
	uint64_t early_exit_time = 0;

	for (int i = 0; i < count; i++)
		session->exit_count += events[i].data.fd != sampler_fd(session->sampler);
	if (session->resume_time && clock_now() >= session->resume_time) {
		session->resume_time = 0;
		TRY(sampler_resume(session->sampler));
		if (session->options.duration)
			session->end_time = clock_now() + session->options.duration;
	}
	/* Generated code can be read only while its process lives, and more such may follow. */
	for (uint32_t i = 0; i < session->shard_count; i++)
		early_exit_time =
			max_u64(early_exit_time, session->shards[i].targets->early_exit_time);
	if (early_exit_time)
		sampler_hurry(session->sampler, early_exit_time + HURRY_TIME);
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
	while (horizon_of_runtimes(session) < last_sample_time)
		TRY(run_round(session, 10));
	TRY(sampler_stop(session->sampler));
	return sink_finish(session->first);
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
	session->shards->targets->allowance.memory_limit = size;
}

struct symbolizer *session_symbolizer(struct session *session)
{
	return session->shards->symbolizer;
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
