/* mixprof.h, on the same sessions and replays that the commands use. */
#include <string.h>

#include "common/clock.h"
#include "common/version.h"
#include "session/public_sink.h"
#include "session/replay.h"
#include "session/session.h"

#define LARGEST_STRUCT 4096

struct mixprof_session {
	struct public_sink sink;
	struct session_options options;
	struct session *session;
	bool is_finished;
};

/* The public type is only another name, so that the internal one is free to change. */
static struct mixprof_error *publish_error(struct error *error)
{
	return (struct mixprof_error *)error;
}

const char *mixprof_version(void)
{
	return MIXPROF_VERSION_TEXT;
}

const char *mixprof_error_message(const struct mixprof_error *error)
{
	return error ? ((const struct error *)error)->message : "success";
}

void mixprof_error_destroy(struct mixprof_error *error)
{
	error_destroy((struct error *)error);
}

static struct error *check_size(const char *name, const size_t *size)
{
	if (size && (*size < sizeof(*size) || *size > LARGEST_STRUCT))
		return error_create("%s.size is %zu; set it to the size of the struct", name,
				    *size);
	return NULL;
}

/* A caller's struct may be older than ours, or newer as long as it leaves the new fields zero. */
static struct error *import_struct(const char *name, const size_t *given, void *out, size_t size)
{
	memset(out, 0, size);
	if (!given)
		return NULL;
	TRY(check_size(name, given));
	for (size_t i = size; i < *given; i++) {
		if (((const uint8_t *)given)[i])
			return error_create("%s sets a field that libmixprof %s does not have",
					    name, MIXPROF_VERSION_TEXT);
	}
	memcpy(out, given, min_u64(size, *given));
	return NULL;
}

static struct error *init_sink(struct public_sink *sink, const struct mixprof_callbacks *given)
{
	struct mixprof_callbacks callbacks;

	TRY(import_struct("mixprof_callbacks", (const size_t *)given, &callbacks,
			  sizeof(callbacks)));
	public_sink_init(sink, &callbacks);
	return NULL;
}

static void export_summary(const struct quality *quality, int exit_status,
			   struct mixprof_summary *out)
{
	if (!out)
		return;
	struct mixprof_summary summary = {
		.size = out->size,
		.samples = quality->samples,
		.lost = quality_lost(quality),
		.truncated = quality_truncated(quality),
		.unnamed = quality_unnamed(quality),
		.throttled = quality->tallies[TALLY_THROTTLED],
		.exit_status = exit_status,
	};

	memset(out, 0, summary.size);
	memcpy(out, &summary, min_u64(sizeof(summary), summary.size));
}

static struct error *read_file(const char *path, const struct mixprof_callbacks *callbacks,
			       struct mixprof_summary *summary)
{
	CLEANUP(public_sink_deinit) struct public_sink sink = {};
	struct replay_options options = { .logger = &sink.logger, .path = path };
	OWNED(replay) replay = NULL;

	if (!path)
		return error_create("mixprof_read() needs a path");
	TRY(check_size("mixprof_summary", (size_t *)summary));
	TRY(init_sink(&sink, callbacks));
	sink.fails_when_enough = true;
	TRY(replay_create(&options, &replay));

	OWNED(error) error = replay_run(replay, &sink.sink);

	export_summary(&sink.quality, 0, summary);
	return sink.has_enough ? NULL : take(error);
}

struct mixprof_error *mixprof_read(const char *path, const struct mixprof_callbacks *callbacks,
				   struct mixprof_summary *summary)
{
	return publish_error(read_file(path, callbacks, summary));
}

static struct error *import_options(const struct mixprof_options *given,
				    struct session_options *out)
{
	struct mixprof_options options;

	TRY(import_struct("mixprof_options", (const size_t *)given, &options, sizeof(options)));
	if (options.command && !options.command[0])
		return error_create(
			"mixprof_options.command is empty; leave it NULL for no command");
	if (options.frequency && options.period)
		return error_create(
			"mixprof_options has both a frequency and a period; choose one");
	if (options.max_stack > LARGEST_MAX_STACK)
		return error_create("mixprof_options.max_stack is %u; the limit is %d",
				    options.max_stack, LARGEST_MAX_STACK);
	if (options.pid_count && !options.pids)
		return error_create("mixprof_options has a pid_count but no pids");
	*out = (struct session_options){
		.sampler = {
			.selection.cgroup = options.cgroup,
			.events = options.events,
			.frequency = options.frequency,
			.period = options.period,
			.max_stack = options.max_stack,
			.wants_off_cpu = options.off_cpu,
		},
		.command = options.command,
		.duration = min_u64(options.duration_ms, INT64_MAX / MILLISECOND) * MILLISECOND,
	};
	for (size_t i = 0; i < options.pid_count; i++) {
		if (options.pids[i] <= 0)
			return error_create("%d is not a process id", options.pids[i]);
		TRY_ALLOC(vector_push(&out->sampler.selection.pids, options.pids[i]));
	}
	for (const char *const *label = options.labels; label && *label; label++)
		TRY(label_set_put_text(&out->labels, *label));
	return NULL;
}

static struct error *open_session(struct mixprof_session *session,
				  const struct mixprof_options *options,
				  const struct mixprof_callbacks *callbacks)
{
	TRY_ALLOC(session);
	TRY(init_sink(&session->sink, callbacks));
	TRY(import_options(options, &session->options));
	session->options.sampler.logger = &session->sink.logger;
	TRY(session_create(&session->options, &session->session));
	return session_start(session->session, &session->sink.sink);
}

struct mixprof_error *mixprof_session_open(const struct mixprof_options *options,
					   const struct mixprof_callbacks *callbacks,
					   struct mixprof_session **session)
{
	*session = calloc(1, sizeof(**session));

	struct error *error = open_session(*session, options, callbacks);

	if (error)
		mixprof_session_close(take(*session));
	return publish_error(error);
}

static struct error *check_unfinished(const struct mixprof_session *session)
{
	return session->is_finished ? error_create("the session has finished; close it") : NULL;
}

struct mixprof_error *mixprof_session_poll(struct mixprof_session *session)
{
	return publish_error(check_unfinished(session) ?: session_poll(session->session));
}

bool mixprof_session_is_over(struct mixprof_session *session)
{
	return session->is_finished || session->sink.has_enough ||
	       session_is_over(session->session);
}

static struct error *finish_session(struct mixprof_session *session,
				    struct mixprof_summary *summary)
{
	TRY(check_unfinished(session));
	TRY(check_size("mixprof_summary", (size_t *)summary));
	session->is_finished = true;
	TRY(session_finish(session->session));
	export_summary(&session->sink.quality, session_exit_status(session->session), summary);
	return NULL;
}

struct mixprof_error *mixprof_session_finish(struct mixprof_session *session,
					     struct mixprof_summary *summary)
{
	return publish_error(finish_session(session, summary));
}

void mixprof_session_close(struct mixprof_session *session)
{
	if (!session)
		return;
	session_destroy(session->session);
	vector_deinit(&session->options.sampler.selection.pids);
	buffer_deinit(&session->options.labels);
	public_sink_deinit(&session->sink);
	free(session);
}
