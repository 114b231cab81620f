#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sys/stat.h>

#include "cli/report/report.h"
#include "common/text.h"

static char temporary_path[PATH_MAX];

static void remove_and_die(int signal_number)
{
	unlink(temporary_path);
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

static struct error *cannot_write(const struct output *output, int code)
{
	return error_from_errno(code, "cannot write %s",
				output->path ? output->path : "to standard output");
}

/* Gives the file the owner and mode of the one that it replaces, or those of a new file. */
static struct error *set_permissions(const struct output *output, int fd, const struct stat *old)
{
	const struct file_owner *owner =
		old ? &(struct file_owner){ old->st_uid, old->st_gid } : cli_invoking_user();
	mode_t mask = umask(0);

	umask(mask);
	/* Ordinary users cannot give files away, and some file systems have no modes. */
	if ((owner && fchown(fd, owner->uid, owner->gid) != 0 && errno == EIO) ||
	    (fchmod(fd, old ? old->st_mode & 0777 : 0666 & ~mask) != 0 && errno == EIO))
		return cannot_write(output, errno);
	return NULL;
}

static struct error *open_temporary(struct output *output, const struct stat *old)
{
	cleanup_free char *target = old ? realpath(output->path, NULL) : strdup(output->path);

	if (!target || (old && access(target, W_OK) != 0))
		return cannot_write(output, errno);
	if (snprintf(temporary_path, sizeof(temporary_path), "%.*s.mixprof-XXXXXX",
		     (int)(text_base_name(target) - target), target) >= PATH_MAX)
		return cannot_write(output, ENAMETOOLONG);
	cleanup_close int fd = mkostemp(temporary_path, O_CLOEXEC);

	if (fd < 0)
		return cannot_write(output, errno);
	output->target = take(target);
	remove_on_signals();
	TRY(set_permissions(output, fd, old));
	output->file = fdopen(fd, "w");
	TRY_ALLOC(output->file);
	take_fd(&fd);
	return NULL;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static struct error *open_path(struct output *output, const char *const *inputs)
{
	struct stat old;
	struct stat other;

	if (stat(output->path, &old) != 0)
		return errno == ENOENT ? open_temporary(output, NULL) : cannot_write(output, errno);
	for (; *inputs && S_ISREG(old.st_mode); inputs++) {
		if (stat(*inputs, &other) == 0 && is_same_file(&old, &other))
			return error_create("cannot write %s: it is the input; choose another -o",
					    output->path);
	}
	if (fstat(STDOUT_FILENO, &other) == 0 && is_same_file(&old, &other))
		output->file = stdout;
	else if (S_ISREG(old.st_mode))
		return open_temporary(output, &old);
	else
		output->file = fopen(output->path, "we");
	return output->file ? NULL : cannot_write(output, errno);
}

struct error *output_open(struct output *output, const struct report_request *request,
			  const char *const *inputs)
{
	*output = (struct output){ .path = request->output };
	if (output->path)
		return open_path(output, inputs);
	if (request->exporter->is_binary && isatty(STDOUT_FILENO))
		return error_create("%s is a binary format, not for a terminal; give -o FILE",
				    request->exporter->name);
	output->file = stdout;
	return NULL;
}

struct error *output_commit(struct output *output)
{
	if (fflush(output->file) != 0 || ferror(output->file))
		return cannot_write(output, errno ? errno : EIO);
	if (output->file != stdout && fclose(take(output->file)) != 0)
		return cannot_write(output, errno);
	if (output->target && rename(temporary_path, output->target) != 0)
		return cannot_write(output, errno);
	free(take(output->target));
	return NULL;
}

void output_deinit(struct output *output)
{
	if (output->file && output->file != stdout)
		fclose(output->file);
	if (output->target)
		unlink(temporary_path);
	free(output->target);
}
