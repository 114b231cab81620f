#include "agent/agent.h"

#include <malloc.h>
#include <signal.h>

#include "agent/memory_limit.h"
#include "agent/metrics/server.h"
#include "cli/commands.h"
#include "cli/push_flags.h"
#include "common/clock.h"
#include "common/listener.h"
#include "runtimes/stage/attach_limit.h"

#define KIBIBYTE UINT64_C(1024)
#define MEBIBYTE (1024 * KIBIBYTE)
#define AGENT_FREQUENCY 99
#define LONGEST_CPU_WINDOW (5 * SECOND)

static volatile sig_atomic_t wants_rotation;
static volatile sig_atomic_t wants_reload;

static struct agent_options default_options(void)
{
	uint64_t cpu_count = max_u64(sysconf(_SC_NPROCESSORS_ONLN), 1);

	return (struct agent_options){
		.rotation.interval = 60 * SECOND,
		.rotation.max_size = 2048 * MEBIBYTE,
		.rotation.max_age = 7 * (86400 * SECOND),
		.rotation.compression_level = 1,
		.push = default_push_options(),
		.budget.max_memory = memory_limit_fit((384 + cpu_count) * MEBIBYTE),
		.budget.max_cpu = (double)max_u64(cpu_count, 5) / 100,
	};
}

static struct error *parse_cpu_share(const struct flag_use *use)
{
	double *cpus = use->field;
	char *end;

	*cpus = strtod(use->text, &end) / 100;
	if (end[*end == '%'] == '\0' && *cpus > 0 && *cpus < 1e4)
		return NULL;
	return error_create("--max-cpu takes a percentage of one CPU, such as 5, not '%s'",
			    use->text);
}

static struct error *parse_attach_pattern(const struct flag_use *use)
{
	struct agent_request *request = use->field;
	struct error *error = attach_limit_check(use->text);

	if (error)
		return error_wrap(error, "--attach-only");
	TRY_ALLOC(vector_push(&request->attach_limit, use->text));
	return NULL;
}

static struct error *parse_address(const struct flag_use *use)
{
	return listener_check_address(use->name, use->text) ?: flag_text(use);
}

#define AT(member) FLAG_FIELD(struct agent_request, options.member)

static const struct flag agent_flags[] = {
	{ NULL, "Recordings:" },
	{ "--dir DIR", "is made if it is missing", flag_text, AT(folder) },
	{ "--config FILE", "which services to sample, and how; read again on SIGHUP", flag_text,
	  AT(config_path) },
	{ "--label KEY=VALUE", "store and push this label; may be repeated", parse_pushed_label },
	{ "--service NAME", "for every sample (default: its own name, pod, unit or process)",
	  parse_pushed_service,
	  FLAG_FIELD(struct agent_request, sampling.options.services.service) },
	{ "--container-logs DIR", "names pods (default: " DEFAULT_CONTAINER_LOGS ")", flag_text,
	  FLAG_FIELD(struct agent_request, sampling.options.services.container_logs) },
	{ "--interval TIME", "(default: 60s)", flag_duration, AT(rotation.interval) },
	{ "--max-size SIZE", "delete the oldest past this total (default: 2G)", flag_size,
	  AT(rotation.max_size), 64 * KIBIBYTE },
	{ "--max-age TIME", "delete those that are older (default: 7d)", flag_duration,
	  AT(rotation.max_age) },
	{ "-z, --compression-level N", "zstd's, or 0 for none (default: 1)", flag_number,
	  AT(rotation.compression_level), 0, 22 },
	{ NULL, "Caps and health:" },
	{ "--max-memory SIZE", "resident (default: 384M and 1M a CPU, or 3/4 of the cgroup's)",
	  flag_size, AT(budget.max_memory), 16 * MEBIBYTE },
	{ "--max-cpu PERCENT", "of one CPU (default: 1 for each CPU, and at least 5)",
	  parse_cpu_share, AT(budget.max_cpu) },
	{ "--attach-only WHO", "--attach, to comm=GLOB or cgroup=GLOB only; may be repeated",
	  parse_attach_pattern },
	{ "--listen ADDRESS", "serve Prometheus metrics at PORT on loopback, or HOST:PORT",
	  parse_address, AT(listen_address) },
	{},
};

static struct error *complete_options(struct agent_request *request)
{
	struct agent_options *options = &request->options;
	struct session_options *session = &request->sampling.options;

	if (!options->folder)
		return error_create("--dir must name a folder for the recordings");
	if (options->rotation.interval < 250 * MILLISECOND)
		return error_create("--interval takes at least 250ms");
	TRY(complete_push_options(request));
	options->budget.cpu_window = min_u64(options->rotation.interval, LONGEST_CPU_WINDOW);
	if (!session->sampler.frequency && !session->sampler.period)
		session->sampler.frequency = AGENT_FREQUENCY;
	/* A service's events are told from the default by their spelling, so it needs one. */
	if (options->config_path && !session->sampler.events)
		session->sampler.events = "cpu-clock";
	if (request->attach_limit.count) {
		TRY_ALLOC(vector_push(&request->attach_limit, NULL));
		session->attach_limit = request->attach_limit.items;
		session->attaches = true;
	}
	return NULL;
}

static void note_signal(int number)
{
	*(number == SIGHUP ? &wants_reload : &wants_rotation) = true;
}

static struct error *run_agent(struct agent_request *request, int *status)
{
	struct sigaction noting = { .sa_handler = note_signal, .sa_flags = SA_RESTART };
	OWNED(agent) agent = NULL;

	/* Each further arena, and a threshold that adapts, would hold on to freed memory. */
	mallopt(M_ARENA_MAX, 1);
	mallopt(M_MMAP_THRESHOLD, 256 * KIBIBYTE);
	sigaction(SIGUSR2, &noting, NULL);
	if (request->options.config_path)
		sigaction(SIGHUP, &noting, NULL);
	TRY(agent_create(&request->options, &request->sampling.options, &agent));
	sampling_catch_signals();
	TRY(agent_start(agent));
	while (!sampling_is_interrupted() && !session_is_over(agent_session(agent))) {
		if (wants_rotation) {
			wants_rotation = false;
			agent_rotate(agent);
		}
		if (wants_reload) {
			wants_reload = false;
			agent_request_reload(agent);
		}
		TRY(agent_poll(agent));
	}
	TRY(agent_finish(agent));
	*status = session_exit_status(agent_session(agent));
	return NULL;
}

static int run(int argc, char **argv)
{
	struct agent_request request = { .options = default_options() };
	struct error *error =
		sampling_parse_flags(&request.sampling, argc, argv) ?: complete_options(&request);
	int status = EXIT_FAILURE;

	if (error)
		status = command_usage_error(error);
	else if ((error = run_agent(&request, &status)))
		status = cli_exit_status(error);
	sampling_deinit(&request.sampling);
	vector_deinit(&request.attach_limit);
	vector_deinit(&request.labels);
	buffer_deinit(&request.push_headers);
	return status;
}

const struct command agent_command = {
	.name = "agent",
	.summary = "keep sampling into a folder, and push to a server",
	.usage = "usage: mixprof agent --dir DIR [FLAGS] [[--] CMD...]\n\n"
		 "Samples until it is stopped, into one recording for each interval. SIGUSR2 "
		 "starts a\n"
		 "new one. Read them with 'mixprof report -i DIR --since 10m'.\n",
	.run = run,
	.flags = { agent_flags, push_flag, push_flags, selection_flags, sampling_flags,
		   recording_flags },
	.runs_program = true,
};
