#include "cli/sampling.h"

#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "common/clock.h"
#include "events/counters.h"
#include "runtimes/adapter.h"
#include "sampler/cpu_list.h"

#define LARGEST_RING (UINT64_C(1) << 30)
#define FOREGROUND_NICENESS (-5)

static volatile sig_atomic_t interruptions;

void sampling_deinit(struct sampling *sampling)
{
	struct selection *selection = &sampling->options.sampler.selection;

	vector_deinit(&selection->pids);
	vector_deinit(&selection->tids);
	vector_deinit(&selection->cpus);
	vector_deinit(&sampling->command_line);
	buffer_deinit(&sampling->events);
	buffer_deinit(&sampling->options.labels);
}

/* Spaces separate too, so that "$(pgrep name)" and "$(pidof name)" work. */
static struct error *parse_ids(const struct flag_use *use)
{
	cleanup_free char *copy = strdup(use->text);
	int_vector *ids = use->field;
	char *rest;

	TRY_ALLOC(copy);
	const char *word = strtok_r(copy, ", \n", &rest) ?: "";

	for (; word; word = strtok_r(NULL, ", \n", &rest)) {
		uint64_t id;

		TRY(cli_parse_number(use->name, word, 1, INT_MAX, &id));
		TRY_ALLOC(int_vector_has(ids, (int)id) || vector_push(ids, (int)id));
	}
	return NULL;
}

static struct error *parse_ring_size(const struct flag_use *use)
{
	const char *text = use->text;
	uint32_t *pages = use->field;
	bool is_page_count = text[strspn(text, "0123456789")] == '\0';
	uint64_t size;

	TRY(flag_size(
		&(struct flag_use){ &(struct flag){ .size = sizeof(size) }, "-m", text, &size }));
	if (size > LARGEST_RING / (is_page_count ? getpagesize() : 1))
		return error_create("-m takes at most 1G for each CPU, not '%s'", text);
	size *= is_page_count ? getpagesize() : 1;
	for (*pages = 1; (uint64_t)*pages * getpagesize() < size;)
		*pages *= 2;
	return NULL;
}

static struct error *check_call_graph(const struct flag_use *use)
{
	const char *text = use->text;
	static const char *const modes[] = { "fp", "dwarf", "lbr" };
	size_t length = strcspn(text, ",");

	for (size_t i = 0; i < ARRAY_SIZE(modes); i++) {
		if (length != strlen(modes[i]) || strncmp(text, modes[i], length) != 0)
			continue;
		if (strcmp(modes[i], "lbr") == 0)
			log_warning(&cli_logger,
				    "not using lbr: stacks come from unwind tables, which have no "
				    "limit of 32 frames; -b records the branches themselves");
		return NULL;
	}
	return error_create("--call-graph takes fp, dwarf or lbr, not '%s'", text);
}

static struct error *parse_cpus(const struct flag_use *use)
{
	return cpu_list_parse(use->text, use->field);
}

static struct error *parse_cgroup(const struct flag_use *use)
{
	if (*(const char **)use->field)
		return error_create("-G takes one cgroup; name a parent of those you want");
	return flag_text(use);
}

struct error *sampling_parse_events(const struct flag_use *use)
{
	struct sampling *sampling = use->field;

	buffer_printf(&sampling->events, "%s%s", sampling->events.size ? LIST_MARK : "", use->text);
	sampling->options.sampler.events = (const char *)sampling->events.data;
	return sampling->events.failed ? error_no_memory() : NULL;
}

struct error *sampling_parse_filter(const struct flag_use *use)
{
	struct sampling *sampling = use->field;

	if (!sampling->events.size || strstr(use->text, FILTER_MARK))
		return error_create("--filter must follow the -e that it is for");
	buffer_printf(&sampling->events, FILTER_MARK "%s" FILTER_MARK, use->text);
	sampling->options.sampler.events = (const char *)sampling->events.data;
	return sampling->events.failed ? error_no_memory() : NULL;
}

static struct error *parse_branch_filter(const struct flag_use *use)
{
	/* In the order of their bits in branch_sample_type. */
	static const char *const names[] = { "u",        "k",       "hv",       "any",
					     "any_call", "any_ret", "ind_call", "abort_tx",
					     "in_tx",    "no_tx",   "cond",     "stack",
					     "ind_jmp",  "call",    "no_flags", "no_cycles",
					     "save_type" };
	cleanup_free char *copy = strdup(use->text ?: "any");
	uint64_t *filter = use->field;

	TRY_ALLOC(copy);
	for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
		size_t bit = 0;

		while (bit < ARRAY_SIZE(names) && strcasecmp(names[bit], name) != 0)
			bit++;
		if (bit == ARRAY_SIZE(names))
			return error_create("-j takes any, any_call, any_ret, ind_call, ind_jmp, "
					    "call, cond, u, k and perf's other filters, not '%s'",
					    name);
		*filter |= UINT64_C(1) << bit;
	}
	if (!(*filter & ~(uint64_t)PERF_SAMPLE_BRANCH_PLM_ALL))
		*filter |= PERF_SAMPLE_BRANCH_ANY;
	return NULL;
}

static struct error *parse_frequency(const struct flag_use *use)
{
	*(uint64_t *)use->field = FREQUENCY_HIGHEST;
	return strcmp(use->text, "max") == 0 ? NULL : flag_number(use);
}

static struct error *parse_runtimes(const struct flag_use *use)
{
	cleanup_free char *copy = strdup(use->text);

	TRY_ALLOC(copy);
	for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
		const struct adapter *adapter;

		TRY(adapters_find(name, &adapter));
		if (!adapter->configure)
			return error_create("%s takes no settings, so leave it out of --inject",
					    adapter->name);
		*(uint32_t *)use->field |= 1U << runtime_id_find(adapter->name);
	}
	return NULL;
}

struct error *sampling_parse_delay(const struct flag_use *use)
{
	uint64_t *delay = &((struct sampling *)use->field)->options.delay;

	TRY(cli_parse_number(use->name, use->text, 0, INT_MAX, delay));
	*delay *= MILLISECOND;
	return NULL;
}

#define AT(member) FLAG_FIELD(struct sampling, options.member)

const struct flag selection_flags[] = {
	{ NULL, "What to sample (default: CMD and its descendants, or else the whole machine):" },
	{ "-a, --all-cpus", "the whole machine", flag_true, AT(is_machine_wide) },
	{ "-C, --cpu LIST", "these CPUs, such as 0-3,8", parse_cpus, AT(sampler.selection.cpus) },
	{ "-p, --pid LIST", "these processes, and those that they fork", parse_ids,
	  AT(sampler.selection.pids) },
	{ "-t, --tid LIST", "these threads", parse_ids, AT(sampler.selection.tids) },
	{ "-G, --cgroup PATH", "this cgroup, and those under it", parse_cgroup,
	  AT(sampler.selection.cgroup) },
	{},
};

const struct flag sampling_flags[] = {
	{ "--attach", "ask runtimes for events and unreadable methods, as -p does", flag_true,
	  AT(attaches) },
	{ NULL, "How:" },
	{ "-e, --event LIST", "events, as in perf; see 'mixprof list' (default: cycles)",
	  sampling_parse_events },
	{ "-F, --freq HZ", "samples a second, or 'max' (default: 999; agent: 99)", parse_frequency,
	  AT(sampler.frequency), 1, INT_MAX },
	{ "-c, --count PERIOD", "one sample every PERIOD events", flag_number, AT(sampler.period),
	  1, INT64_MAX },
	{ "--off-cpu", "also record the time that threads spend blocked", flag_true,
	  AT(sampler.wants_off_cpu) },
	{ "--unwind auto|bpf|copy|fp", "(default: auto)", flag_choice, AT(sampler.unwind) },
	{ "--max-stack N", "user frames to keep, up to the default of 4096", flag_number,
	  AT(sampler.max_stack), 1, LARGEST_MAX_STACK },
	{ "-m, --mmap-pages N", "each CPU's ring, in pages or as a size such as 4M",
	  parse_ring_size, AT(sampler.ring_pages) },
	{ "--duration SECONDS", "stop after this long, and end CMD", flag_duration, AT(duration) },
	{ "--user NAME", "run CMD as this user", flag_text, AT(user) },
	{ "--inject RUNTIMES",
	  "give CMD these runtimes' settings even if it does not seem to\n"
	  "need them: mono, dotnet, java, node or python",
	  parse_runtimes, AT(injected_runtimes) },
	{ "--no-inject", "leave CMD's environment alone: no hook, no runtime options", flag_true,
	  AT(keeps_environment) },
	{ "-g", "accepted for perf's sake: stacks are always on" },
	{ "--call-graph MODE", "likewise", check_call_graph },
	{ "--no-bpf-event" },
	{},
};

const struct flag recording_flags[] = {
	{ "--filter EXPRESSION", "on the fields of the -e before it, such as 'fd == 1'",
	  sampling_parse_filter },
	{ "-d, --data",
	  "also record data addresses, and for a precise event\nlatencies and memory levels",
	  flag_true, AT(sampler.wants_data_addresses) },
	{ "-W, --weight", "also record latencies", flag_true, AT(sampler.wants_weights) },
	{ "-b, --branch-any", "also record the last branches taken", parse_branch_filter,
	  AT(sampler.branch_filter) },
	{ "-j, --branch-filter LIST", "only such branches, as in any_call,u", parse_branch_filter,
	  AT(sampler.branch_filter) },
	{ "-D, --delay MS", "wait before sampling", sampling_parse_delay },
	{},
};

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
	if (options->injected_runtimes && !options->command)
		return error_create("--inject needs a command to run");
	if (options->injected_runtimes && options->keeps_environment)
		return error_create("--inject and --no-inject cannot be used together");
	return NULL;
}

struct error *sampling_parse_flags(struct sampling *sampling, int argc, char **argv)
{
	struct session_options *options = &sampling->options;

	TRY_ALLOC(vector_push(&sampling->command_line, "mixprof"));
	for (int i = 0; i <= argc; i++)
		TRY_ALLOC(vector_push(&sampling->command_line, argv[i]));
	TRY(flags_parse(argc, argv, sampling));
	options->command_line = sampling->command_line.items;
	options->command = optind < argc ? argv + optind : NULL;
	options->sampler.logger = &cli_logger;
	options->sudo_user = cli_invoking_user();
	options->build_id_cache = cli_build_id_cache();
	return check_options(options);
}

static void note_interruption(int number)
{
	(void)number;
	interruptions++;
}

void sampling_catch_signals(void)
{
	struct sigaction action = { .sa_handler = note_interruption, .sa_flags = SA_RESTART };
	struct sigaction inherited;

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	/* Under nohup, SIGHUP stays ignored. A caller may also have a use for it. */
	if (sigaction(SIGHUP, NULL, &inherited) == 0 && inherited.sa_handler == SIG_DFL)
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
	return interruptions;
}

int sampling_interruptions(void)
{
	return interruptions;
}
