#include "cli/sampling.h"

#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "common/clock.h"
#include "events/counters.h"
#include "sampler/cpu_list.h"

#define LARGEST_RING (UINT64_C(1) << 30)
#define FOREGROUND_NICENESS (-5)

static volatile sig_atomic_t is_interrupted;

void sampling_deinit(struct sampling *sampling)
{
	struct selection *selection = &sampling->options.sampler.selection;

	vector_deinit(&selection->pids);
	vector_deinit(&selection->tids);
	vector_deinit(&selection->cpus);
	vector_deinit(&sampling->command_line);
	buffer_deinit(&sampling->events);
}

/* Spaces separate too, so that "$(pgrep name)" and "$(pidof name)" work. */
static struct error *parse_ids(const char *flag, const char *text, int_vector *ids)
{
	cleanup_free char *copy = strdup(text);
	char *rest;

	TRY_ALLOC(copy);
	const char *word = strtok_r(copy, ", \n", &rest) ?: "";

	for (; word; word = strtok_r(NULL, ", \n", &rest)) {
		uint64_t id;

		TRY(cli_parse_number(flag, word, 1, INT_MAX, &id));
		TRY_ALLOC(int_vector_has(ids, (int)id) || vector_push(ids, (int)id));
	}
	return NULL;
}

static struct error *parse_ring_size(const char *text, uint32_t *pages)
{
	bool is_page_count = text[strspn(text, "0123456789")] == '\0';
	uint64_t size;

	TRY(cli_parse_size("-m", text, &size));
	if (size > LARGEST_RING / (is_page_count ? getpagesize() : 1))
		return error_create("-m takes at most 1G for each CPU, not '%s'", text);
	size *= is_page_count ? getpagesize() : 1;
	for (*pages = 1; (uint64_t)*pages * getpagesize() < size;)
		*pages *= 2;
	return NULL;
}

static struct error *parse_unwind_mode(const char *text, enum unwind_mode *mode)
{
	static const char *const names[] = {
		[UNWIND_AUTO] = "auto",
		[UNWIND_BPF] = "bpf",
		[UNWIND_COPY] = "copy",
		[UNWIND_FRAME_POINTERS] = "fp",
	};

	for (*mode = 0; *mode < ARRAY_SIZE(names); (*mode)++) {
		if (strcmp(text, names[*mode]) == 0)
			return NULL;
	}
	return error_create("--unwind takes auto, bpf, copy or fp, not '%s'", text);
}

static struct error *check_call_graph(const char *text)
{
	static const char *const modes[] = { "fp", "dwarf", "lbr" };
	size_t length = strcspn(text, ",");

	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		if (length == strlen(modes[i]) && strncmp(text, modes[i], length) == 0)
			return NULL;
	}
	return error_create("--call-graph takes fp, dwarf or lbr, not '%s'", text);
}

static struct error *parse_sampler_option(struct sampler_options *options, int option,
					  const char *value)
{
	uint64_t number;

	switch (option) {
	case 'C':
		return cpu_list_parse(value, &options->selection.cpus);
	case 'p':
		return parse_ids("-p", value, &options->selection.pids);
	case 't':
		return parse_ids("-t", value, &options->selection.tids);
	case 'G':
		if (options->selection.cgroup)
			return error_create("-G takes one cgroup; name a parent of those you want");
		options->selection.cgroup = value;
		return NULL;
	case 'F':
		options->frequency = FREQUENCY_HIGHEST;
		return strcmp(value, "max") == 0
			       ? NULL
			       : cli_parse_number("-F", value, 1, INT_MAX, &options->frequency);
	case 'c':
		return cli_parse_number("-c", value, 1, INT64_MAX, &options->period);
	case 'm':
		return parse_ring_size(value, &options->ring_pages);
	case 'd':
		options->wants_data_addresses = true;
		return NULL;
	case OPTION_OFF_CPU:
		options->wants_off_cpu = true;
		return NULL;
	case OPTION_UNWIND:
		return parse_unwind_mode(value, &options->unwind);
	case OPTION_MAX_STACK:
		TRY(cli_parse_number("--max-stack", value, 1, LARGEST_MAX_STACK, &number));
		options->max_stack = number;
		return NULL;
	case OPTION_CALL_GRAPH:
		return check_call_graph(value);
	default:
		return NULL;
	}
}

struct error *sampling_parse_option(struct sampling *sampling, int option, const char *value)
{
	struct session_options *options = &sampling->options;

	switch (option) {
	case 'a':
		options->is_machine_wide = true;
		return NULL;
	case 'e':
		buffer_printf(&sampling->events, "%s%s", sampling->events.size ? "," : "", value);
		options->sampler.events = (const char *)sampling->events.data;
		return sampling->events.failed ? error_no_memory() : NULL;
	case 'D':
		TRY(cli_parse_number("-D", value, 0, INT_MAX, &options->delay));
		options->delay *= MILLISECOND;
		return NULL;
	case OPTION_DURATION:
		return cli_parse_duration("--duration", value, &options->duration);
	case OPTION_ATTACH:
		options->attaches = true;
		return NULL;
	case OPTION_NO_INJECT:
		options->keeps_environment = true;
		return NULL;
	case OPTION_USER:
		options->user = value;
		return NULL;
	default:
		return parse_sampler_option(&options->sampler, option, value);
	}
}

static struct error *check_options(const struct session_options *options)
{
	const struct selection *selection = &options->sampler.selection;
	CLEANUP(counter_list_deinit) struct counter_list counters = {};

	if (options->sampler.events)
		TRY(counter_list_parse(&counters, options->sampler.events));
	if (selection->pids.count && selection->tids.count)
		return error_create("-p and -t cannot be used together");
	if (selection_has_tasks(selection) && (options->is_machine_wide || selection->cgroup))
		return error_create("-p and -t cannot be used with -a or -G");
	if (options->sampler.frequency && options->sampler.period)
		return error_create("-F and -c cannot be used together");
	if (options->user && !options->command)
		return error_create("--user needs a command to run");
	return NULL;
}

struct error *sampling_finish_options(struct sampling *sampling, int argc, char **argv)
{
	struct session_options *options = &sampling->options;

	TRY_ALLOC(vector_push(&sampling->command_line, "mixprof"));
	for (int i = 0; i <= argc; i++)
		TRY_ALLOC(vector_push(&sampling->command_line, argv[i]));
	options->command_line = sampling->command_line.items;
	options->command = optind < argc ? argv + optind : NULL;
	options->sampler.logger = &cli_logger;
	options->build_id_cache = cli_build_id_cache();
	return check_options(options);
}

static void note_interruption(int number)
{
	(void)number;
	is_interrupted = true;
}

void sampling_catch_signals(void)
{
	struct sigaction action = { .sa_handler = note_interruption, .sa_flags = SA_RESTART };
	struct sigaction inherited;

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	/* nohup's wish stands. */
	if (sigaction(SIGHUP, NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
		sigaction(SIGHUP, &action, NULL);
	/* A closed pipe or a file-size limit should be a write error with a message. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
}

void sampling_raise_priority(void)
{
	int niceness = getpriority(PRIO_PROCESS, gettid());

	if (niceness == 0)
		setpriority(PRIO_PROCESS, gettid(), FOREGROUND_NICENESS);
}

bool sampling_is_interrupted(void)
{
	return is_interrupted;
}
