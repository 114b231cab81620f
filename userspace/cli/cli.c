#include "cli/cli.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <pwd.h>
#include <stdarg.h>

#include "cli/commands.h"
#include "common/clock.h"
#include "common/text.h"

static bool shows_progress;

void cli_progress(const char *format, ...)
{
	va_list arguments;

	if (!isatty(STDERR_FILENO))
		return;
	fputs("\r", stderr);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputs("\033[K", stderr);
	shows_progress = true;
}

void cli_progress_clear(void)
{
	if (shows_progress)
		fputs("\r\033[K", stderr);
	shows_progress = false;
}

static void print_line(void *context, const char *message)
{
	CLEANUP(buffer_deinit) struct buffer line = {};

	(void)context;
	cli_progress_clear();
	text_append_printable(&line, message);
	fprintf(stderr, "mixprof: %s\n", line.failed ? "out of memory" : (char *)line.data);
}

const struct logger cli_logger = { .write = print_line };

int cli_exit_status(struct error *error)
{
	int status = error ? EXIT_FAILURE : EXIT_SUCCESS;

	log_error(&cli_logger, error);
	return status;
}

int cli_usage_error(struct error *error)
{
	log_warning(&cli_logger, "%s (see 'mixprof %s --help')", error->message,
		    current_command->name);
	error_destroy(error);
	return EXIT_USAGE;
}

void cli_print_quality(const struct quality *quality)
{
	CLEANUP(buffer_deinit) struct buffer text = {};

	cli_progress_clear();
	quality_describe(quality, &text);
	if (!text.failed)
		fwrite(text.data, 1, text.size, stderr);
}

int cli_next_option(int argc, char **argv, const char *short_options,
		    const struct option *long_options)
{
	bool stops_early = short_options[0] == '+';
	char specification[128];

	/* The colon tells a missing value from an unknown flag, and silences getopt. */
	snprintf(specification, sizeof(specification), "%s:%s", stops_early ? "+" : "",
		 short_options + stops_early);
	int option = getopt_long(argc, argv, specification, long_options, NULL);
	const char *word = argv[optind - 1];

	if (option == ':')
		exit(cli_usage_error(error_create("%s needs a value", word)));
	if (option != '?')
		return option;
	if (optopt == 'h' || strcmp(word, "--help") == 0) {
		fputs(current_command->help, stdout);
		exit(EXIT_SUCCESS);
	}
	if (optopt > 0 && optopt <= CHAR_MAX && !text_starts_with(word, "--"))
		exit(cli_usage_error(error_create("unknown flag -%c", optopt)));
	exit(cli_usage_error(error_create("unknown flag %s", word)));
}

struct error *cli_parse_number(const char *flag, const char *text, uint64_t lowest,
			       uint64_t highest, uint64_t *out)
{
	char *end;

	errno = 0;
	*out = strtoull(text, &end, 10);
	if (!isdigit((unsigned char)text[0]) || *end || errno || *out < lowest || *out > highest)
		return error_create("%s takes a whole number from %" PRIu64 " to %" PRIu64
				    ", not '%s'",
				    flag, lowest, highest, text);
	return NULL;
}

struct unit {
	const char *suffix;
	uint64_t scale;
};

static bool parse_quantity(const char *text, const struct unit *units, uint64_t *out)
{
	char *suffix;
	double number = strtod(text, &suffix);

	for (; suffix != text && units->suffix; units++) {
		double scaled = number * (double)units->scale;

		if (strcasecmp(suffix, units->suffix) == 0 && scaled >= 1 && scaled < 0x1p62) {
			*out = (uint64_t)scaled;
			return true;
		}
	}
	return false;
}

struct error *cli_parse_duration(const char *flag, const char *text, uint64_t *out)
{
	static const struct unit units[] = {
		{ "", SECOND },
		{ "ms", MILLISECOND },
		{ "s", SECOND },
		{ "m", 60 * SECOND },
		{ "h", 3600 * SECOND },
		{ "d", 86400 * SECOND },
		{},
	};

	if (parse_quantity(text, units, out))
		return NULL;
	return error_create("%s takes a positive time such as 30, 1.5s, 10m or 2h, not '%s'", flag,
			    text);
}

struct error *cli_parse_size(const char *flag, const char *text, uint64_t *out)
{
	static const struct unit units[] = {
		{ "", 1 }, { "B", 1 }, { "K", 1 << 10 }, { "M", 1 << 20 }, { "G", 1 << 30 }, {},
	};

	if (parse_quantity(text, units, out))
		return NULL;
	return error_create("%s takes a positive size such as 512K, 64M or 2G, not '%s'", flag,
			    text);
}

static bool read_id(const char *variable, uint64_t *id)
{
	const char *text = getenv(variable);
	OWNED(error) error = text ? cli_parse_number(variable, text, 0, UINT32_MAX - 1, id) : NULL;

	return text && !error;
}

const struct file_owner *cli_invoking_user(void)
{
	static struct file_owner user;
	uint64_t uid;
	uint64_t gid;

	if (geteuid() != 0 || !read_id("SUDO_UID", &uid) || !read_id("SUDO_GID", &gid) || uid == 0)
		return NULL;
	user = (struct file_owner){ .uid = uid, .gid = gid };
	return &user;
}

const char *cli_build_id_cache(void)
{
	static char path[PATH_MAX];
	const struct file_owner *user = cli_invoking_user();
	const char *home = user ? NULL : getenv("HOME");
	const char *chosen = getenv("PERF_BUILDID_DIR");

	if (chosen && *chosen)
		return chosen;
	if (!home || !*home) {
		const struct passwd *entry = getpwuid(user ? user->uid : geteuid());

		if (!entry)
			return NULL;
		home = entry->pw_dir;
	}
	snprintf(path, sizeof(path), "%s/.debug", home);
	return path;
}
