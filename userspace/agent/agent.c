#include "agent/agent.h"

#include <inttypes.h>
#include <malloc.h>

#include "agent/metrics/server.h"
#include "agent/metrics/usage.h"
#include "common/clock.h"
#include "profile/fold/fold.h"

#define TRIM_INTERVAL (10 * SECOND)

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
	struct session *session;
	struct budget budget;
	uint64_t time;
	uint64_t next_trim;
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

static struct error *create_session(struct agent *agent, struct session_options options)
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

	options.sampler.tuning = &always_on;
	options.build_id_cache = NULL;
	options.services.labels_every_process = true;
	TRY(session_create(&options, &agent->session));
	budget_init(&agent->budget, &agent->options.budget, agent->session, &agent->metrics,
		    &agent->sink);
	metrics_set(&agent->metrics, METRIC_BPF_BYTES, usage_bpf_map_bytes());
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
	if (!options->push.has_raw_frames)
		TRY(fold_stage_create(&agent->counter, &agent->fold));
	agent->sink.next = agent->rotation;
	agent->rotation->next = agent->fold ?: &agent->counter;
	agent->counter = SINK(agent->push, .consume = count);
	return NULL;
}

struct error *agent_create(const struct agent_options *options,
			   const struct session_options *session_options, struct agent **out)
{
	OWNED(agent) agent = calloc(1, sizeof(*agent));

	TRY_ALLOC(agent);
	agent->sink = SINK(NULL, .consume = observe);
	agent->options = *options;
	agent->logger = session_options->sampler.logger;
	metrics_set(&agent->metrics, METRIC_START_TIME, clock_read(CLOCK_REALTIME));
	TRY(folder_init(&agent->folder, options->folder, session_options->sudo_user));
	TRY(create_session(agent, *session_options));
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
	session_destroy(agent->session);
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
	metrics_set(metrics, METRIC_QUEUE_BYTES, session_queued_bytes(agent->session));
}

struct error *agent_start(struct agent *agent)
{
	TRY(session_start(agent->session, &agent->sink));
	update_metrics(agent);
	agent->time = clock_now();
	if (agent->server)
		log_warning(agent->logger, "serving %s", metrics_server_url(agent->server));
	log_warning(agent->logger, "recording to %s", agent->folder.path);
	return NULL;
}

struct error *agent_poll(struct agent *agent)
{
	bool is_newly_tight = false;

	TRY(session_poll(agent->session));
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

	TRY(session_finish(agent->session));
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
	return agent->session;
}
