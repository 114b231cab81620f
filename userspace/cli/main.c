#include <errno.h>
#include <string.h>

#include "cli/commands.h"
#include "common/version.h"

extern const struct command *const __start_mixprof_commands[];
extern const struct command *const __stop_mixprof_commands[];

const struct command *current_command;

static void print_usage(FILE *out)
{
	fputs("usage: mixprof COMMAND [FLAGS]\n\n"
	      "A sampling profiler with whole stacks across kernel, native and JIT code.\n\n",
	      out);
	for (__auto_type row = __start_mixprof_commands; row < __stop_mixprof_commands; row++)
		fprintf(out, "  %-9s%s\n", (*row)->name, (*row)->summary);
	fputs("\n'mixprof COMMAND --help' lists a command's flags.\n", out);
}

static const struct command *find_command(const char *name)
{
	for (__auto_type row = __start_mixprof_commands; row < __stop_mixprof_commands; row++) {
		if (strcmp((*row)->name, name) == 0)
			return *row;
	}
	return NULL;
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
			fputs(topic->help, stdout);
		else
			print_usage(stdout);
		return EXIT_SUCCESS;
	}
	current_command = find_command(word);
	if (!current_command) {
		log_warning(&cli_logger, "unknown command '%s' (see 'mixprof --help')", word);
		return EXIT_USAGE;
	}
	return current_command->run(argc - 1, argv + 1);
}

int main(int argc, char **argv)
{
	int status = dispatch(argc, argv);

	if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_SUCCESS)
		return cli_exit_status(error_from_errno(errno, "cannot write to standard output"));
	return status;
}
