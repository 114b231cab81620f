#include "formats/perf/read/symbols.h"
#include "cli/commands.h"

static struct error *restore(const char *path, const char *folder)
{
	struct build_id_cache cache = { .folder = folder, .owner = cli_invoking_user() };
	struct reader_input input = { .logger = &cli_logger };
	struct restored_symbols restored;
	const struct reader *reader;

	if (!folder)
		return error_create("there is no home folder for the build-id cache; name one with "
				    "--buildid-dir");
	struct error *error = reader_open(path, &input, &reader);
	cleanup_close int fd = input.fd;

	TRY(error);
	TRY(perf_data_restore_symbols(&input, cache, &restored));
	if (restored.files)
		log_warning(&cli_logger, "wrote %zu symbols in %zu files under %s",
			    restored.symbols, restored.files, folder);
	else
		log_warning(&cli_logger, "perf needs no generated files for %s", input.path);
	return NULL;
}

static int run_symbols(int argc, char **argv)
{
	static const struct option options[] = {
		{ "input", required_argument, NULL, 'i' },
		{ "buildid-dir", required_argument, NULL, 'd' },
		{},
	};
	const char *folder = cli_build_id_cache();
	const char *path = NULL;

	for (int option; (option = cli_next_option(argc, argv, "i:", options)) != -1;) {
		if (option == 'i')
			path = optarg;
		else
			folder = optarg;
	}
	if (!path && optind < argc)
		path = argv[optind++];
	if (optind < argc)
		return cli_usage_error(error_create("unexpected argument '%s'", argv[optind]));
	return cli_exit_status(restore(path ?: "perf.data", folder));
}

static const struct command symbols_command = {
	.name = "symbols",
	.summary = "give stock perf the names that a recording holds",
	.help = "usage: mixprof symbols [-i FILE] [--buildid-dir DIR]\n"
		"\n"
		"Rebuilds perf's build-id cache entries from a recording, so that perf on this\n"
		"machine names its JIT methods, and the functions of binaries that are not here.\n"
		"\n"
		"  -i, --input FILE    the recording (default perf.data; - is standard input)\n"
		"  --buildid-dir DIR   the cache (default ~/.debug)\n",
	.run = run_symbols,
};
COMMAND(symbols_command);
