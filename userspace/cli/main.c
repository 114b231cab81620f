#include <errno.h>
#include <string.h>

#include "cli/commands.h"
#include "common/suggestion.h"
#include "common/version.h"

static const struct command *const commands[] = {
	&record_command, &report_command,  &script_command, &diff_command,  &annotate_command,
	&stat_command,   &top_command,     &heap_command,   &agent_command, &list_command,
	&env_command,    &symbols_command, &doctor_command,
};

static void print_usage(FILE *out)
{
	fputs("usage: mixprof COMMAND [FLAGS]\n\n"
	      "A sampling profiler with whole stacks across kernel, native and JIT code.\n\n",
	      out);
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		fprintf(out, "  %-9s%s\n", commands[i]->name, commands[i]->summary);
	fputs("\n'mixprof COMMAND --help' lists a command's flags, and 'mixprof help perf' says\n"
	      "what becomes of the other flags that perf has.\n",
	      out);
}

static const struct command *find_command(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (strcmp(commands[i]->name, name) == 0)
			return commands[i];
	}
	return NULL;
}

static void print_perf_flags(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!commands[i]->perf_flags[0])
			continue;
		printf("%sperf %s:\n", i ? "\n" : "", commands[i]->name);
		command_print_perf_flags(commands[i]);
	}
}

static int refuse_command(const char *word)
{
	static const char *const perf_commands[][2] = {
		{ "probe", "record -e uprobe:PATH:FUNCTION" },
		{ "trace", "record -e 'syscalls:sys_enter_NAME'" },
		{ "mem", "record -d -e mem-loads:P" },
		{ "lock", "record -e lock" },
		{ "sched", "record --off-cpu" },
		{ "evlist", "report --header-only" },
	};
	struct suggestion suggestion = { word };

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		suggestion_consider(&suggestion, commands[i]->name);
	for (size_t i = 0; i < ARRAY_SIZE(perf_commands); i++) {
		if (strcmp(word, perf_commands[i][0]) == 0)
			snprintf(suggestion.best, sizeof(suggestion.best), "%s",
				 perf_commands[i][1]);
	}
	log_error(&cli_logger,
		  suggestion_append(&suggestion, error_create("unknown command '%s'", word),
				    "see 'mixprof --help'"));
	return EXIT_USAGE;
}

static int dispatch(int argc, char **argv)
{
	if (argc < 2) {
		print_usage(stderr);
		return EXIT_USAGE;
	}
	const char *word = argv[1];

	if (strcmp(word, "--version") == 0 || strcmp(word, "version") == 0) {
		puts("mixprof " MIXPROF_VERSION_TEXT);
		return EXIT_SUCCESS;
	}
	if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
		const struct command *topic = argc > 2 ? find_command(argv[2]) : NULL;

		if (topic)
			command_print_help(topic);
		else if (argc > 2 && strcmp(argv[2], "perf") == 0)
			print_perf_flags();
		else
			print_usage(stdout);
		return EXIT_SUCCESS;
	}
	const struct command *command = find_command(word);

	if (!command)
		return refuse_command(word);
	return command_run(command, argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
	int status = dispatch(argc, argv);

	if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_SUCCESS)
		return cli_exit_status(error_from_errno(errno, "cannot write to standard output"));
	return status;
}
