#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>

#include <sys/wait.h>

#include "cli/commands.h"
#include "cli/perf_flags.h"
#include "cli/stat/run.h"
#include "common/output_file.h"

#define OTHER_EVENTS                                                                               \
	"context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses"
#define DATA_CACHE_EVENTS "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses"
#define OTHER_CACHE_EVENTS                                                                         \
	"L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-"  \
	"misses"
#define PREFETCH_EVENTS "L1-dcache-prefetches,L1-dcache-prefetch-misses"
#define MAX_RUNS 100000

struct stat_settings {
	struct stat_request request;
	uint32_t run_count;
	uint32_t detail;
	uint32_t timeout;
	int log_fd;
	const char *path;
	const char *before; /* shell commands around each run */
	const char *after;
	char only_mode; /* 'u', 'k' or 0 */
	bool appends;
	bool counts_nothing;
	bool syncs;
	bool wants_summary;
	bool is_quiet;
};

static void stat_settings_deinit(struct stat_settings *settings)
{
	sampling_deinit(&settings->request.sampling);
	counter_list_deinit(&settings->request.events);
	vector_deinit(&settings->request.cgroups);
}

static struct error *parse_cgroups(const struct flag_use *use)
{
	struct stat_request *request = use->field;
	cleanup_free char *copy = strdup(use->text);

	TRY_ALLOC(copy);
	for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
		const char *kept = intern_copy(&request->events.strings, name);
		bool is_new = true;

		vector_for_each(known, &request->cgroups)
			is_new &= *known != kept;
		TRY_ALLOC(kept && (!is_new || vector_push(&request->cgroups, kept)));
	}
	return NULL;
}

static struct error *add_detail(const struct flag_use *use)
{
	++*(uint32_t *)use->field;
	return NULL;
}

static struct error *parse_separator(const struct flag_use *use)
{
	*(const char **)use->field = strcmp(use->text, "\\t") == 0 ? "\t" : use->text;
	return *use->text ? NULL : error_create("-x needs a separator, such as a comma");
}

#define AT(member) FLAG_FIELD(struct stat_settings, member)

static const struct flag cgroup_flags[] = {
	{ "-G, --cgroup LIST", NULL, parse_cgroups },
	{},
};

static const struct flag flags[] = {
	{ "--for-each-cgroup LIST", "a row for each of these cgroups, as -G gives too",
	  parse_cgroups },
	{ "-i, --no-inherit", "leave out new threads and processes", flag_true,
	  AT(request.skips_children) },
	{ NULL, "How:" },
	{ "-e, --event LIST", "events, as in perf; see 'mixprof list'", sampling_parse_events },
	{ "--filter EXPRESSION", "on the fields of the tracepoint before it",
	  sampling_parse_filter },
	{ "-d, --detailed", "add events of caches, and of TLBs if it is repeated", add_detail,
	  AT(detail) },
	{ "-n, --null", "count nothing but the time", flag_true, AT(counts_nothing) },
	{ "--all-user", "count every event only in user mode", flag_constant, AT(only_mode), 'u' },
	{ "--all-kernel", "or only in the kernel", flag_constant, AT(only_mode), 'k' },
	{ "--no-scale", "do not make up for multiplexing", flag_true, AT(request.skips_scaling) },
	{ "-r, --repeat N", "run CMD N times, and show the mean and its error", flag_number,
	  AT(run_count), 0, MAX_RUNS },
	{ "--pre COMMAND", "run this in a shell before each run", flag_text, AT(before) },
	{ "--post COMMAND", "and this after it", flag_text, AT(after) },
	{ "-S, --sync", "call sync() before each run", flag_true, AT(syncs) },
	{ "-D, --delay MS", "wait before counting", sampling_parse_delay },
	{ "--timeout MS", "stop after this long, and end CMD", flag_number, AT(timeout), 1,
	  INT_MAX },
	{ "--duration SECONDS", "likewise", flag_duration, AT(request.sampling.options.duration) },
	{ "--user NAME", "run CMD as this user", flag_text, AT(request.sampling.options.user) },
	{ "--no-inject", "do not ask .NET or Mono for collections and compilations", flag_true,
	  AT(request.sampling.options.keeps_environment) },
	{ NULL, "Output, on standard error:" },
	{ "-A, --no-aggr", "a row for each CPU", flag_constant, AT(request.rows), ROWS_BY_CPU },
	{ "--per-thread", "a row for each thread of -p or -t", flag_constant, AT(request.rows),
	  ROWS_BY_THREAD },
	{ "-I, --interval-print MS", "show the counts of each interval", flag_number,
	  AT(request.interval), 1, INT_MAX },
	{ "--interval-count N", "stop after N of them", flag_number, AT(request.interval_count), 1,
	  INT_MAX },
	{ "--summary", "and then show the totals", flag_true, AT(wants_summary) },
	{ "-x, --field-separator TEXT", "CSV, with this between the fields", parse_separator,
	  AT(request.layout.separator) },
	{ "-j, --json-output", "a JSON object on each line", flag_true,
	  AT(request.layout.is_json) },
	{ "-B, --big-num", NULL, flag_constant, AT(request.layout.has_plain_numbers), false },
	{ "--no-big-num", "no commas in numbers", flag_true, AT(request.layout.has_plain_numbers) },
	{ "-o, --output FILE", "write there instead", flag_text, AT(path) },
	{ "--append", "keep what the file holds", flag_true, AT(appends) },
	{ "--log-fd N", "or to this descriptor", flag_number, AT(log_fd), 1, INT_MAX },
	{ "--quiet", "no totals", flag_true, AT(is_quiet) },
	{},
};

static struct error *check_flags(const struct stat_settings *settings)
{
	const struct stat_request *request = &settings->request;
	const struct session_options *options = &request->sampling.options;
	const struct selection *selection = &options->sampler.selection;
	bool has_tasks = selection_has_tasks(selection);

	if (has_tasks && (request->cgroups.count || selection->cpus.count))
		return error_create("-p and -t cannot be used with -C or -G");
	if (request->rows == ROWS_BY_THREAD && !has_tasks)
		return error_create("--per-thread needs -p or -t");
	if (request->rows == ROWS_BY_CPU &&
	    (has_tasks || (options->command && !options->is_machine_wide &&
			   !selection->cpus.count && !request->cgroups.count)))
		return error_create("-A needs -a, -C or -G");
	if (settings->run_count != 1 && (!options->command || request->interval))
		return error_create("-r needs a command to run, and cannot be used with -I");
	if (request->interval_count && !request->interval)
		return error_create("--interval-count needs -I");
	if (request->layout.separator && request->layout.is_json)
		return error_create("-x and -j cannot be used together");
	return NULL;
}

static struct error *choose_events(struct stat_settings *settings)
{
	static const char *const details[] = { DATA_CACHE_EVENTS, OTHER_CACHE_EVENTS,
					       PREFETCH_EVENTS };
	const struct session_options *options = &settings->request.sampling.options;
	bool is_cpu_wide = options->is_machine_wide ||
			   (!options->command && !selection_has_tasks(&options->sampler.selection));
	struct counter_list *list = &settings->request.events;

	if (settings->counts_nothing)
		return NULL;
	TRY(counter_list_parse(list, options->sampler.events
					     ?: is_cpu_wide ? "cpu-clock," OTHER_EVENTS
							    : "task-clock," OTHER_EVENTS));
	for (size_t i = 0; i < min_u64(settings->detail, ARRAY_SIZE(details)); i++)
		TRY(counter_list_parse(list, details[i]));
	vector_for_each(request, &list->requests) {
		request->has_privilege_modifier |= settings->only_mode != 0;
		request->info.attr.exclude_kernel |= settings->only_mode == 'u';
		request->info.attr.exclude_user |= settings->only_mode == 'k';
	}
	return NULL;
}

static void append_ids(struct buffer *title, const char *kind, const int_vector *ids)
{
	vector_for_each(id, ids)
		buffer_printf(title, "%s%d", id == ids->items ? kind : ",", *id);
}

static void describe_target(const struct stat_request *request, struct buffer *title)
{
	const struct session_options *options = &request->sampling.options;
	const struct selection *selection = &options->sampler.selection;

	append_ids(title, "process id '", &selection->pids);
	append_ids(title, "thread id '", &selection->tids);
	append_ids(title, "'CPU(s) ", &selection->cpus);
	if (!title->size &&
	    (options->is_machine_wide || !options->command || request->cgroups.count))
		buffer_printf(title, "'system wide");
	for (char *const *word = title->size ? NULL : options->command; word && *word; word++)
		buffer_printf(title, "%s%s", word == options->command ? "'" : " ", *word);
	buffer_printf(title, "'");
}

static struct error *run_shell(const char *command)
{
	int status = 0;
	pid_t pid;

	if (command && (posix_spawn(&pid, "/bin/sh", NULL, NULL,
				    (char *[]){ "sh", "-c", (char *)command, NULL }, environ) ||
			TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0 || status))
		return error_create("'%s' failed", command);
	return NULL;
}

static struct error *open_output(const struct stat_settings *settings, struct output_file *file,
				 FILE **out)
{
	cleanup_close int fd = -1;

	if (settings->path && settings->appends)
		fd = open(settings->path, O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
	if (settings->path && fd < 0 && (!settings->appends || errno == ENOENT)) {
		TRY(output_file_create(file, settings->path, 0, cli_invoking_user()));
		fd = take_fd(&file->fd);
	}
	if (!settings->path)
		fd = fcntl(settings->log_fd, F_DUPFD_CLOEXEC, 0);
	*out = fd < 0 ? NULL : fdopen(fd, "w");
	if (!*out)
		return error_from_errno(errno, "cannot write %s", settings->path ?: "to --log-fd");
	take_fd(&fd);
	return NULL;
}

static struct error *count_runs(struct stat_settings *settings, struct stat_result *result,
				int *status)
{
	struct stat_request *request = &settings->request;
	CLEANUP(output_file_deinit) struct output_file file = {};
	CLEANUP(buffer_deinit) struct buffer title = {};
	cleanup_file FILE *out = NULL;

	TRY(counting_prepare(&request->events, &result->unsupported));
	vector_for_each(event, &request->events.requests)
		result->counters[result->counter_count++] = event->info;
	TRY(open_output(settings, &file, &out));
	request->layout.out = out;
	for (uint32_t i = 0;
	     (i < settings->run_count || !settings->run_count) && !sampling_is_interrupted(); i++) {
		TRY(run_shell(settings->before));
		if (settings->syncs)
			sync();
		TRY(stat_run(request, result, status));
		TRY(run_shell(settings->after));
	}
	describe_target(request, &title);
	TRY_ALLOC(!title.failed);
	if (!settings->is_quiet && (!request->interval || settings->wants_summary))
		stat_print_summary(&request->layout, result, (const char *)title.data);
	return fflush(out) || ferror(out) ? error_from_errno(errno, "cannot write the counts")
					  : NULL;
}

static int run(int argc, char **argv)
{
	CLEANUP(stat_settings_deinit)
	struct stat_settings settings = { .run_count = 1, .log_fd = STDERR_FILENO };
	struct session_options *options = &settings.request.sampling.options;
	struct error *error = sampling_parse_flags(&settings.request.sampling, argc, argv) ?: check_flags(&settings) ?: choose_events(&settings);
	struct stat_result result = {};
	int status = EXIT_FAILURE;

	if (error)
		return command_usage_error(error);
	options->duration = options->duration ?: settings.timeout * MILLISECOND;
	error = count_runs(&settings, &result, &status);
	vector_deinit(&result.rows);
	return error ? cli_exit_status(error) : status;
}

const struct command stat_command = {
	.name = "stat",
	.summary = "count the events of a command, some processes or the machine",
	.usage = "usage: mixprof stat [FLAGS] [[--] CMD...]\n\n"
		 "Counts until CMD exits, the selected tasks exit, or Ctrl-C. Exits with CMD's "
		 "status.\n",
	.run = run,
	.flags = { cgroup_flags, selection_flags, flags },
	.perf_flags = { perf_stat_flags },
	.runs_program = true,
};
