#include "cli/cli.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdatomic.h>

#include "common/text.h"

static atomic_bool shows_progress; /* any thread may log */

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

void cli_print_quality(const struct quality *quality)
{
	CLEANUP(buffer_deinit) struct buffer text = {};

	cli_progress_clear();
	quality_describe(quality, &text);
	if (!text.failed)
		fwrite(text.data, 1, text.size, stderr);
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
