#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#include "cli/report/report.h"

static struct output_file staged;

static void remove_and_die(int signal_number)
{
	if (*staged.temporary)
		unlinkat(staged.folder, staged.temporary, 0);
	signal(signal_number, SIG_DFL);
	raise(signal_number);
}

static void remove_on_signals(void)
{
	static const int signals[] = { SIGHUP, SIGINT, SIGTERM };

	for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
		if (signal(signals[i], remove_and_die) == SIG_IGN)
			signal(signals[i], SIG_IGN);
	}
	/* A file size limit then fails the write, like a full disk. */
	signal(SIGXFSZ, SIG_IGN);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static struct error *open_path(struct output *output, const char *const *inputs)
{
	struct stat old = {};
	struct stat other;
	bool exists = stat(output->path, &old) == 0;

	for (; *inputs && S_ISREG(old.st_mode); inputs++) {
		if (stat(*inputs, &other) == 0 && is_same_file(&old, &other))
			return error_create("cannot write %s: it is the input; choose another -o",
					    output->path);
	}
	if (exists && fstat(STDOUT_FILENO, &other) == 0 && is_same_file(&old, &other))
		return NULL;
	TRY(output_file_create(&staged, output->path, OUTPUT_STAGED, cli_invoking_user()));
	remove_on_signals();
	TRY_ALLOC(output->file = fdopen(staged.fd, "w"));
	take_fd(&staged.fd);
	return NULL;
}

struct error *output_open(struct output *output, const struct report_request *request,
			  const char *const *inputs)
{
	*output = (struct output){ stdout, request->output };
	if (output->path)
		return open_path(output, inputs);
	if (request->exporter->is_binary && isatty(STDOUT_FILENO))
		return error_create("%s is a binary format, not for a terminal; give -o FILE",
				    request->exporter->name);
	return NULL;
}

struct error *output_commit(struct output *output)
{
	if (fflush(output->file) != 0 || ferror(output->file) ||
	    (output->file != stdout && fclose(take(output->file)) != 0))
		return error_from_errno(errno ?: EIO, "cannot write %s",
					output->path ?: "to standard output");
	return output_file_commit(&staged);
}

void output_deinit(struct output *output)
{
	if (output->file && output->file != stdout)
		fclose(output->file);
	output_file_deinit(&staged);
}
