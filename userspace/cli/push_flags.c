#include "cli/push_flags.h"

#include "agent/push/otlp_environment.h"
#include "agent/push/pyroscope/series.h"
#include "common/clock.h"

#define KIBIBYTE UINT64_C(1024)
#define MEBIBYTE (1024 * KIBIBYTE)
#define LONGEST_PUSH_INTERVAL (15 * SECOND)

struct push_options default_push_options(void)
{
	return (struct push_options){
		.max_spool_size = 64 * MEBIBYTE,
		/* Pyroscope's rate limiter refuses anything over 2 MiB, however often it comes. */
		.max_request_size = MEBIBYTE,
	};
}

struct error *parse_pushed_service(const struct flag_use *use)
{
	return series_check_service(use->text) ?: flag_text(use);
}

struct error *parse_pushed_label(const struct flag_use *use)
{
	struct agent_request *request = use->field;

	TRY_ALLOC(vector_push(&request->labels, use->text));
	return NULL;
}

/* OTLP gets the labels that are stored. Pyroscope has rules of its own. */
static struct error *add_label(struct agent_request *request, const char *text)
{
	struct push_options *options = &request->options.push;
	struct buffer *stored = &request->sampling.options.labels;

	if (options->format == PUSH_OTLP && strcmp(strchrnul(text, '='), "=") == 0)
		return error_create("with --push-format otlp, --label takes KEY=VALUE, and cannot "
				    "remove a label");
	if (options->format == PUSH_OTLP)
		return label_set_put_text(stored, text);
	TRY(series_add_label(options, text));

	/* A pushed label may replace a built-in one, such as `container`. A stored one cannot. */
	struct error *error = label_set_put_text(stored, text);

	if (error)
		log_error(&cli_logger, error_wrap(error, "%s is not stored in recordings", text));
	return NULL;
}

#define AT(member) FLAG_FIELD(struct agent_request, options.member)

const struct flag push_flag[] = {
	{ NULL, "Pushing:" },
	{ "--push URL", "the server; makes cpu-clock the default event", flag_text,
	  AT(push.http.url) },
	{ "--push-format pyroscope|otlp",
	  "(default: pyroscope); otlp also reads OTEL_EXPORTER_OTLP_*", flag_choice,
	  AT(push.format) },
	{},
};

const struct flag push_flags[] = {
	{ "--tenant NAME", "sent as X-Scope-OrgID", flag_text, AT(push.http.tenant) },
	{ "--token-file FILE", "holds a bearer token", flag_text, AT(push.http.token_file) },
	{ "--basic-auth-file FILE", "holds USER:PASSWORD", flag_text,
	  AT(push.http.basic_auth_file) },
	{ "--ca-file FILE", "trust only these authorities", flag_text, AT(push.http.ca_file) },
	{ "--cert-file FILE", "a client certificate", flag_text, AT(push.http.certificate_file) },
	{ "--key-file FILE", "its key", flag_text, AT(push.http.key_file) },
	{ "--push-timeout TIME", "for one request (default: 30s)", flag_duration,
	  AT(push.http.timeout) },
	{ "--max-push SIZE", "split larger requests (default: 1M, uncompressed)", flag_size,
	  AT(push.max_request_size), KIBIBYTE },
	{ "--max-spool SIZE", "of profiles that wait for the server (default: 64M)", flag_size,
	  AT(push.max_spool_size), 16 * KIBIBYTE },
	{ "--raw-frames", "push interpreters' own frames, and .NET's async plumbing", flag_true,
	  AT(push.has_raw_frames) },
	{},
};

struct error *complete_push_options(struct agent_request *request)
{
	struct push_options *options = &request->options.push;
	struct session_options *session = &request->sampling.options;
	const char *needless = flags_given(push_flags, NULL) ?: flags_given(push_flag, NULL);

	vector_for_each(label, &request->labels)
		TRY(add_label(request, *label));
	if (options->format == PUSH_OTLP)
		TRY(otlp_read_environment(options, &request->push_headers));
	if (!options->http.url)
		return needless ? error_create("%s needs --push", needless) : NULL;
	options->resource_labels = (struct label_set){ session->labels.data, session->labels.size };
	options->interval = min_u64(request->options.rotation.interval, LONGEST_PUSH_INTERVAL);
	/* Servers show CPU profiles in nanoseconds, which cycles cannot be turned into. */
	if (!session->sampler.events)
		session->sampler.events = "cpu-clock";
	return http_check_options(&options->http);
}
