#include "agent/agent.h"

#include <malloc.h>
#include <signal.h>

#include "agent/metrics/server.h"
#include "cli/commands.h"
#include "cli/sampling.h"
#include "common/clock.h"
#include "runtimes/stage/attach_limit.h"

#define KIBIBYTE UINT64_C(1024)
#define MEBIBYTE (1024 * KIBIBYTE)
#define AGENT_FREQUENCY 99
#define LONGEST_PUSH_INTERVAL (15 * SECOND)
#define LONGEST_CPU_WINDOW (5 * SECOND)

enum {
	OPTION_ATTACH_ONLY = OPTION_FIRST_FREE,
	OPTION_DIR,
	OPTION_INTERVAL,
	OPTION_LISTEN,
	OPTION_MAX_AGE,
	OPTION_MAX_CPU,
	OPTION_MAX_MEMORY,
	OPTION_MAX_SIZE,
	OPTION_PUSH,
	/* The rest need --push. */
	OPTION_BASIC_AUTH_FILE,
	OPTION_CA_FILE,
	OPTION_CERT_FILE,
	OPTION_CONTAINER_LOGS,
	OPTION_KEY_FILE,
	OPTION_LABEL,
	OPTION_MAX_PUSH,
	OPTION_MAX_SPOOL,
	OPTION_PUSH_TIMEOUT,
	OPTION_SERVICE,
	OPTION_TENANT,
	OPTION_TOKEN_FILE,
};

static const struct option long_options[] = {
	SAMPLING_LONG_OPTIONS,
	{ "attach-only", required_argument, NULL, OPTION_ATTACH_ONLY },
	{ "basic-auth-file", required_argument, NULL, OPTION_BASIC_AUTH_FILE },
	{ "ca-file", required_argument, NULL, OPTION_CA_FILE },
	{ "cert-file", required_argument, NULL, OPTION_CERT_FILE },
	{ "compression-level", required_argument, NULL, 'z' },
	{ "container-logs", required_argument, NULL, OPTION_CONTAINER_LOGS },
	{ "dir", required_argument, NULL, OPTION_DIR },
	{ "interval", required_argument, NULL, OPTION_INTERVAL },
	{ "key-file", required_argument, NULL, OPTION_KEY_FILE },
	{ "label", required_argument, NULL, OPTION_LABEL },
	{ "listen", required_argument, NULL, OPTION_LISTEN },
	{ "max-age", required_argument, NULL, OPTION_MAX_AGE },
	{ "max-cpu", required_argument, NULL, OPTION_MAX_CPU },
	{ "max-memory", required_argument, NULL, OPTION_MAX_MEMORY },
	{ "max-push", required_argument, NULL, OPTION_MAX_PUSH },
	{ "max-size", required_argument, NULL, OPTION_MAX_SIZE },
	{ "max-spool", required_argument, NULL, OPTION_MAX_SPOOL },
	{ "push", required_argument, NULL, OPTION_PUSH },
	{ "push-timeout", required_argument, NULL, OPTION_PUSH_TIMEOUT },
	{ "service", required_argument, NULL, OPTION_SERVICE },
	{ "tenant", required_argument, NULL, OPTION_TENANT },
	{ "token-file", required_argument, NULL, OPTION_TOKEN_FILE },
	{},
};

struct request {
	struct sampling sampling;
	struct agent_options options;
	VECTOR(const char *) attach_limit;
	const char *push_flag; /* the name of one that needs --push */
};

static volatile sig_atomic_t wants_rotation;

static struct agent_options default_options(void)
{
	uint64_t cpu_count = max_u64(sysconf(_SC_NPROCESSORS_ONLN), 1);

	return (struct agent_options){
		.rotation.interval = 60 * SECOND,
		.rotation.max_size = 2048 * MEBIBYTE,
		.rotation.max_age = 7 * (86400 * SECOND),
		.rotation.compression_level = 1,
		.push.http.timeout = 30 * SECOND,
		.push.series.container_logs = "/var/log/containers",
		.push.max_spool_size = 64 * MEBIBYTE,
		/* Pyroscope's rate limiter refuses anything over 2 MiB, however often it comes. */
		.push.max_profile_size = MEBIBYTE,
		.budget.max_memory = (384 + cpu_count) * MEBIBYTE,
		.budget.max_cpu = (double)max_u64(cpu_count, 5) / 100,
	};
}

static struct error *parse_size(const char *flag, const char *text, const char *least_text,
				uint64_t *out)
{
	uint64_t least;

	TRY(cli_parse_size(flag, least_text, &least));
	TRY(cli_parse_size(flag, text, out));
	return *out < least ? error_create("%s takes at least %s, not '%s'", flag, least_text, text)
			    : NULL;
}

static struct error *parse_cpu_share(const char *text, double *cpus)
{
	char *end;

	*cpus = strtod(text, &end) / 100;
	if (end[*end == '%'] == '\0' && *cpus > 0 && *cpus < 1e4)
		return NULL;
	return error_create("--max-cpu takes a percentage of one CPU, such as 5, not '%s'", text);
}

static struct error *parse_push_option(struct push_options *push, int option, const char *value)
{
	switch (option) {
	case OPTION_BASIC_AUTH_FILE:
		push->http.basic_auth_file = value;
		return NULL;
	case OPTION_CA_FILE:
		push->http.ca_file = value;
		return NULL;
	case OPTION_CERT_FILE:
		push->http.certificate_file = value;
		return NULL;
	case OPTION_KEY_FILE:
		push->http.key_file = value;
		return NULL;
	case OPTION_TENANT:
		push->http.tenant = value;
		return NULL;
	case OPTION_TOKEN_FILE:
		push->http.token_file = value;
		return NULL;
	case OPTION_PUSH_TIMEOUT:
		return cli_parse_duration("--push-timeout", value, &push->http.timeout);
	case OPTION_CONTAINER_LOGS:
		push->series.container_logs = value;
		return NULL;
	case OPTION_LABEL:
		return series_options_add_label(&push->series, value);
	case OPTION_SERVICE:
		push->series.service = value;
		return series_check_service(value);
	case OPTION_MAX_PUSH:
		return parse_size("--max-push", value, "1K", &push->max_profile_size);
	default:
		return parse_size("--max-spool", value, "16K", &push->max_spool_size);
	}
}

static struct error *add_attach_pattern(struct request *request, const char *pattern)
{
	struct error *error = attach_limit_check(pattern);

	if (error)
		return error_wrap(error, "--attach-only");
	TRY_ALLOC(vector_push(&request->attach_limit, pattern));
	return NULL;
}

static const char *name_of_option(int option)
{
	const struct option *row = long_options;

	while (row->val != option)
		row++;
	return row->name;
}

static struct error *parse_option(struct request *request, int option, const char *value)
{
	struct agent_options *options = &request->options;
	uint64_t level;

	switch (option) {
	case OPTION_ATTACH_ONLY:
		return add_attach_pattern(request, value);
	case OPTION_DIR:
		options->folder = value;
		return NULL;
	case OPTION_INTERVAL:
		return cli_parse_duration("--interval", value, &options->rotation.interval);
	case OPTION_LISTEN:
		options->listen_address = value;
		return metrics_server_check_address(value);
	case OPTION_MAX_AGE:
		return cli_parse_duration("--max-age", value, &options->rotation.max_age);
	case OPTION_MAX_CPU:
		return parse_cpu_share(value, &options->budget.max_cpu);
	case OPTION_MAX_MEMORY:
		return parse_size("--max-memory", value, "16M", &options->budget.max_memory);
	case OPTION_MAX_SIZE:
		return parse_size("--max-size", value, "64K", &options->rotation.max_size);
	case OPTION_PUSH:
		options->push.http.url = value;
		return NULL;
	case 'z':
		TRY(cli_parse_number("-z", value, 0, 22, &level));
		options->rotation.compression_level = (int)level;
		return NULL;
	default:
		if (option < OPTION_FIRST_FREE)
			return sampling_parse_option(&request->sampling, option, value);
		request->push_flag = name_of_option(option);
		return parse_push_option(&options->push, option, value);
	}
}

static struct error *complete_options(struct request *request)
{
	struct agent_options *options = &request->options;
	struct session_options *session = &request->sampling.options;

	if (!options->folder)
		return error_create("--dir must name a folder for the recordings");
	if (options->rotation.interval < 250 * MILLISECOND)
		return error_create("--interval takes at least 250ms");
	if (options->push.http.url)
		TRY(http_check_options(&options->push.http));
	else if (request->push_flag)
		return error_create("--%s needs --push", request->push_flag);
	options->push.interval = min_u64(options->rotation.interval, LONGEST_PUSH_INTERVAL);
	options->budget.cpu_window = min_u64(options->rotation.interval, LONGEST_CPU_WINDOW);
	if (!session->sampler.frequency && !session->sampler.period)
		session->sampler.frequency = AGENT_FREQUENCY;
	/* Pyroscope's CPU profiles are in nanoseconds, which cycles cannot be turned into. */
	if (options->push.http.url && !session->sampler.events)
		session->sampler.events = "cpu-clock";
	if (request->attach_limit.count) {
		TRY_ALLOC(vector_push(&request->attach_limit, NULL));
		session->attach_limit = request->attach_limit.items;
		session->attaches = true;
	}
	return NULL;
}

static struct error *parse_options(struct request *request, int argc, char **argv)
{
	int option;

	while ((option = cli_next_option(argc, argv,
					 "+" SAMPLING_SHORT_OPTIONS "z:", long_options)) >= 0)
		TRY(parse_option(request, option, optarg));
	TRY(sampling_finish_options(&request->sampling, argc, argv));
	return complete_options(request);
}

static void note_rotation(int number)
{
	(void)number;
	wants_rotation = true;
}

static struct error *run_agent(struct request *request, int *status)
{
	struct sigaction rotation = { .sa_handler = note_rotation, .sa_flags = SA_RESTART };
	OWNED(agent) agent = NULL;

	/* Each further arena, and a threshold that adapts, would hold on to freed memory. */
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_THRESHOLD, 256 * KIBIBYTE);
	sigaction(SIGUSR2, &rotation, NULL);
	TRY(agent_create(&request->options, &request->sampling.options, &agent));
	sampling_catch_signals();
	TRY(agent_start(agent));
	while (!sampling_is_interrupted() && !session_is_over(agent_session(agent))) {
		if (wants_rotation) {
			wants_rotation = false;
			agent_rotate(agent);
		}
		TRY(agent_poll(agent));
	}
	TRY(agent_finish(agent));
	*status = session_exit_status(agent_session(agent));
	return NULL;
}

static int run(int argc, char **argv)
{
	struct request request = { .options = default_options() };
	struct error *error = parse_options(&request, argc, argv);
	int status = EXIT_FAILURE;

	if (error)
		status = cli_usage_error(error);
	else if ((error = run_agent(&request, &status)))
		status = cli_exit_status(error);
	sampling_deinit(&request.sampling);
	vector_deinit(&request.attach_limit);
	return status;
}

/* clang-format off */
static const struct command agent_command = {
	.name = "agent",
	.summary = "keep sampling into a folder, and push to Pyroscope",
	.help = "usage: mixprof agent --dir DIR [FLAGS] [[--] CMD...]\n"
		"\n"
		"Samples until it is stopped, into one recording for each interval. SIGUSR2 starts a\n"
		"new one. Read them with 'mixprof report -i DIR --since 10m'.\n"
		"\n"
		"Recordings:\n"
		"      --dir DIR           is made if it is missing\n"
		"      --interval TIME     (default: 60s)\n"
		"      --max-size SIZE     delete the oldest past this total (default: 2G)\n"
		"      --max-age TIME      delete those that are older (default: 7d)\n"
		"  -z, --compression-level N  zstd's, or 0 for none (default: 1)\n"
		"\n"
		"Caps and health:\n"
		"      --max-memory SIZE   resident (default: 384M, and 1M for each CPU)\n"
		"      --max-cpu PERCENT   of one CPU (default: 1 for each CPU, and at least 5)\n"
		"      --attach-only WHO   --attach, to comm=GLOB or cgroup=GLOB only; may be repeated\n"
		"      --listen ADDRESS    serve Prometheus metrics at PORT on loopback, or HOST:PORT\n"
		"\n"
		"Pyroscope:\n"
		"      --push URL          the server; makes cpu-clock the default event\n"
		"      --service NAME      for every sample (default: pod, unit or process)\n"
		"      --label KEY=VALUE   add or replace a label; may be repeated\n"
		"      --tenant NAME       sent as X-Scope-OrgID\n"
		"      --token-file FILE   holds a bearer token\n"
		"      --basic-auth-file FILE  holds USER:PASSWORD\n"
		"      --ca-file FILE      trust only these authorities\n"
		"      --cert-file FILE    a client certificate\n"
		"      --key-file FILE     its key\n"
		"      --push-timeout TIME  for one request (default: 30s)\n"
		"      --max-push SIZE     split larger profiles (default: 1M, uncompressed)\n"
		"      --max-spool SIZE    of profiles that wait for the server (default: 64M)\n"
		"      --container-logs DIR  names pods (default: /var/log/containers)\n"
		"\n"
		SAMPLING_HELP("99"),
	.run = run,
};
/* clang-format on */

COMMAND(agent_command);
