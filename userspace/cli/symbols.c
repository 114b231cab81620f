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

struct settings {
	const char *path;
	const char *folder;
};

static const struct flag flags[] = {
	{ "-i, --input FILE", "the recording, or - for standard input (default: perf.data)",
	  flag_text, FLAG_FIELD(struct settings, path) },
	{ "--buildid-dir DIR", "the cache (default: ~/.debug)", flag_text,
	  FLAG_FIELD(struct settings, folder) },
	{},
};

static int run_symbols(int argc, char **argv)
{
	struct settings settings = { .folder = cli_build_id_cache() };
	struct error *error = flags_parse(argc, argv, &settings);

	if (!settings.path)
		settings.path = optind < argc ? argv[optind++] : "perf.data";
	error = error ?: flags_check_end(argc, argv);
	return error ? command_usage_error(error)
		     : cli_exit_status(restore(settings.path, settings.folder));
}

const struct command symbols_command = {
	.name = "symbols",
	.summary = "give stock perf the names that a recording holds",
	.usage = "usage: mixprof symbols [-i FILE] [--buildid-dir DIR]\n\n"
		 "Rebuilds perf's build-id cache entries from a recording, so that perf on this\n"
		 "machine names its JIT methods, and the functions of binaries that are not "
		 "here.\n\n",
	.flags = { flags },
	.run = run_symbols,
};
