#include "agent/agent.h"

#include <inttypes.h>
#include <limits.h>
#include <malloc.h>

#include "agent/metrics/server.h"
#include "agent/metrics/usage.h"
#include "agent/run.h"
#include "common/clock.h"
#include "profile/fold/fold.h"

#define TRIM_INTERVAL (10 * SECOND)
#define LINK_CHECK_INTERVAL SECOND

struct agent {
	struct sink sink; /* then come the rotation, the fold, the counter and the push */
	struct sink counter;
	struct agent_options options;
	const struct logger *logger;
	struct folder folder;
	struct metrics metrics;
	struct metrics_server *server;
	struct sink *rotation;
	struct sink *fold; /* or NULL */
	struct sink *push;
	struct session_options session_options; /* as the flags have them */
	struct run *run;
	bool wants_reload;
	char config_target[PATH_MAX]; /* where the configuration's path last led */
	uint64_t next_link_check;
	struct budget budget;
	uint64_t time;
	uint64_t next_trim;
	uint64_t start_time;
	uint64_t reload_time;
};

static struct error *observe(struct sink *sink, struct event *event)
{
	struct agent *agent = container_of(sink, struct agent, sink);

	if (event->kind == EVENT_ROUND)
		agent->time = event->time;
	if (event->kind == EVENT_NOTICE)
		log_warning(agent->logger, "%s", event->notice);
	return sink_consume(sink->next, event);
}

static struct error *count(struct sink *sink, struct event *event)
{
	metrics_count(&container_of(sink, struct agent, counter)->metrics, event);
	return sink_consume(sink->next, event);
}

static void choose_session_options(struct agent *agent, const struct session_options *options)
{
	/* Wake up seldom and queue little. With this hold, a kill loses under 2 seconds. */
	static const struct tuning always_on = {
		.queue_limit = 8 << 20,
		.side_band_ring_size = 256 << 10,
		.short_interval_ms = 250,
		.long_interval_ms = 250,
		.page_misses = 6,
		.longest_hold = SECOND,
	};

	agent->session_options = *options;
	agent->session_options.sampler.tuning = &always_on;
	agent->session_options.build_id_cache = NULL;
	agent->session_options.services.labels_every_process = true;
}

/*
 * The kubelet sends no signal when a ConfigMap changes: it points a link at a new, finished file.
 * A file that changes in place may be half written, so that takes SIGHUP.
 */
static bool update_config_target(struct agent *agent)
{
	const char *path = agent->options.config_path;
	char target[PATH_MAX];

	agent->next_link_check = agent->time + LINK_CHECK_INTERVAL;
	if (!path || !realpath(path, target) || strcmp(target, agent->config_target) == 0)
		return false;
	memcpy(agent->config_target, target, sizeof(target));
	return true;
}

/* NULL without a configuration. */
static struct error *read_policy(struct agent *agent, struct policy **out)
{
	const char *path = agent->options.config_path;

	update_config_target(agent);
	return path ? policy_read(path, &agent->session_options.sampler, out) : NULL;
}

/* Its memory of stacks is by ids that only one session knows. */
static struct error *renew_fold(struct agent *agent)
{
	sink_destroy(take(agent->fold));
	if (!agent->options.push.has_raw_frames)
		TRY(fold_stage_create(&agent->counter, &agent->fold));
	agent->rotation->next = agent->fold ?: &agent->counter;
	return NULL;
}

static struct error *create_sinks(struct agent *agent)
{
	const struct agent_options *options = &agent->options;

	TRY(rotation_create(&options->rotation, &agent->folder, agent->logger, &agent->rotation));
	rotation_repeat_notice(agent->rotation, agent->budget.slow_down_notice);
	if (options->push.http.url)
		TRY(push_create(&options->push, &agent->folder, &agent->metrics, agent->logger,
				&agent->push));
	agent->sink.next = agent->rotation;
	agent->counter = SINK(agent->push, .consume = count);
	return NULL;
}

struct error *agent_create(const struct agent_options *options,
			   const struct session_options *session_options, struct agent **out)
{
	OWNED(agent) agent = calloc(1, sizeof(*agent));
	OWNED(policy) policy = NULL;

	TRY_ALLOC(agent);
	agent->sink = SINK(NULL, .consume = observe);
	agent->options = *options;
	agent->logger = session_options->sampler.logger;
	metrics_set(&agent->metrics, METRIC_START_TIME, clock_read(CLOCK_REALTIME));
	choose_session_options(agent, session_options);
	agent->folder.fd = -1;
	TRY(read_policy(agent, &policy));
	TRY(folder_init(&agent->folder, options->folder, session_options->sudo_user));
	TRY(run_create(&agent->session_options, take(policy), &agent->run));
	budget_init(&agent->budget, &options->budget, &agent->metrics, &agent->sink);
	budget_govern(&agent->budget, run_session(agent->run));
	if (options->listen_address)
		TRY(metrics_server_create(options->listen_address, &agent->metrics,
					  &agent->server));
	TRY(create_sinks(agent));
	*out = take(agent);
	return NULL;
}

void agent_destroy(struct agent *agent)
{
	if (!agent)
		return;
	run_destroy(agent->run);
	sink_destroy(agent->rotation);
	sink_destroy(agent->fold);
	sink_destroy(agent->push);
	metrics_server_destroy(agent->server);
	folder_deinit(&agent->folder);
	free(agent);
}

static void update_metrics(struct agent *agent)
{
	const struct rotation_totals *totals = rotation_totals(agent->rotation);
	struct metrics *metrics = &agent->metrics;

	metrics_set(metrics, METRIC_WRITTEN, totals->samples_written);
	metrics_set(metrics, METRIC_LOST_UNWRITTEN, totals->samples_unwritten);
	metrics_set(metrics, METRIC_FILES_STARTED, totals->files_started);
	metrics_set(metrics, METRIC_FILES_DELETED, totals->files_deleted);
	metrics_set(metrics, METRIC_WRITE_FAILURES, totals->write_failures);
	metrics_set(metrics, METRIC_FOLDER_BYTES, totals->folder_bytes);
	metrics_set(metrics, METRIC_QUEUE_BYTES, session_queued_bytes(run_session(agent->run)));
}

struct error *agent_start(struct agent *agent)
{
	TRY(renew_fold(agent));
	TRY(run_start(agent->run, &agent->sink));
	metrics_set(&agent->metrics, METRIC_BPF_BYTES, usage_bpf_map_bytes());
	update_metrics(agent);
	agent->time = agent->start_time = clock_now();
	if (agent->server)
		log_warning(agent->logger, "serving %s", metrics_server_url(agent->server));
	log_warning(agent->logger, "recording to %s", agent->folder.path);
	return NULL;
}

/* What is left at this moment of a length of time that began at the agent's start. */
static uint64_t time_left(const struct agent *agent, uint64_t length)
{
	return length - min_u64(length, clock_now() - agent->start_time);
}

/* Starts a session for the policy's events, beside the present one. Consumes the policy. */
static struct error *start_successor(struct agent *agent, struct policy *policy, struct run **out)
{
	struct session_options options = agent->session_options;
	uint64_t total = time_left(agent, options.delay + options.duration);
	OWNED(run) run = NULL;

	options.delay = time_left(agent, options.delay);
	options.duration = options.duration ? max_u64(total - min_u64(total, options.delay), 1) : 0;
	TRY(run_create(&options, policy, &run));
	budget_govern(&agent->budget, run_session(run));

	struct error *error = run_start(run, NULL);

	if (error)
		budget_govern(&agent->budget, run_session(agent->run));
	else
		*out = take(run);
	return error;
}

/* Leaves all as it was if it fails. Sets `successor` if the events have to change. */
static struct error *take_config(struct agent *agent, struct run **successor)
{
	const struct session_options *options = &agent->session_options;
	const char *path = agent->options.config_path;
	const struct policy *present = run_policy(agent->run);
	OWNED(policy) policy = NULL;

	TRY(read_policy(agent, &policy));

	const struct config_event *extra = policy_extra_event(policy, present);
	unsigned int line = extra ? extra->line : 0;
	/* Only the present session knows what these have forked. */
	bool follows_tasks = options->command || selection_has_tasks(&options->sampler.selection);

	if (!extra && (follows_tasks || !policy_extra_event(present, policy)))
		return run_change_policy(agent->run, take(policy));
	struct error *error =
		follows_tasks ? error_create("with a command, -p or -t, adding the event %s "
					     "takes a restart",
					     extra->text)
			      : start_successor(agent, take(policy), successor);

	if (!error)
		return NULL;
	return line ? error_wrap(error, "%s:%u", path, line) : error_wrap(error, "%s", path);
}

static struct error *hand_over(struct agent *agent, struct run **successor)
{
	uint64_t time = clock_now();

	TRY(run_finish(agent->run, time));
	run_destroy(agent->run);
	agent->run = take(*successor);
	metrics_set(&agent->metrics, METRIC_BPF_BYTES, usage_bpf_map_bytes());
	TRY(renew_fold(agent));
	return run_connect(agent->run, &agent->sink, time);
}

static struct error *reload(struct agent *agent)
{
	OWNED(run) successor = NULL;
	OWNED(error) refusal = take_config(agent, &successor);

	agent->wants_reload = false;
	if (successor)
		TRY(hand_over(agent, &successor));
	agent->reload_time = clock_now();
	metrics_add(&agent->metrics, refusal ? METRIC_RELOADS_REFUSED : METRIC_RELOADS_ACCEPTED, 1);
	if (refusal) {
		log_warning(agent->logger, "%s; the old settings stay", refusal->message);
		return NULL;
	}
	return sink_notice(&agent->sink, agent->time, 0, "took new settings from %s",
			   agent->options.config_path);
}

void agent_request_reload(struct agent *agent)
{
	agent->wants_reload = agent->options.config_path;
}

struct error *agent_poll(struct agent *agent)
{
	bool is_newly_tight = false;

	if (agent->time >= agent->next_link_check && update_config_target(agent))
		agent_request_reload(agent);
	/* Samples from before the last reload still need the settings from before it. */
	if (agent->wants_reload && agent->time >= agent->reload_time)
		TRY(reload(agent));
	TRY(session_poll(run_session(agent->run)));
	update_metrics(agent);
	struct error *error = budget_check(&agent->budget, agent->time, &is_newly_tight);

	if (error) {
		log_error(agent->logger, agent_finish(agent));
		return error;
	}
	if (is_newly_tight)
		agent_rotate(agent);
	/* malloc() would keep the pages of a past burst for ever. */
	if (agent->time >= agent->next_trim) {
		agent->next_trim = agent->time + TRIM_INTERVAL;
		malloc_trim(0);
	}
	return NULL;
}

void agent_rotate(struct agent *agent)
{
	rotation_end_file_by(agent->rotation, clock_now());
	if (agent->push)
		push_end_window_by(agent->push, clock_now());
}

struct error *agent_finish(struct agent *agent)
{
	const _Atomic uint64_t *values = agent->metrics.values;

	TRY(run_finish(agent->run, UINT64_MAX));
	update_metrics(agent);
	log_warning(agent->logger,
		    "%" PRIu64 " samples written and %" PRIu64 " lost; %" PRIu64
		    " truncated, %" PRIu64 " unnamed",
		    values[METRIC_WRITTEN], values[METRIC_TAKEN] - values[METRIC_WRITTEN],
		    values[METRIC_TRUNCATED], values[METRIC_UNNAMED]);
	return NULL;
}

struct session *agent_session(struct agent *agent)
{
	return run_session(agent->run);
}
