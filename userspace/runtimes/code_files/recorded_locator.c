#include <errno.h>
#include <fcntl.h>

#include "common/text.h"
#include "runtimes/code_files/locator.h"

static bool is_older_than_process(const struct runtime_process *process, uint64_t wall_time)
{
	const struct stream_info *info = process->context->info;

	/* A copied file may have lost the fraction of its time. */
	return process->birth_time && info->anchor_wall_time &&
	       wall_time < info->anchor_wall_time + process->birth_time - info->anchor_time -
				   2 * SECOND;
}

/* Tries PREFIX/PATH. In a folder that anyone can write to, the file must be ours, as for perf. */
static bool open_under(struct runtime_process *process, const char *prefix, const char *path,
		       struct found_file *out)
{
	const char *name = text_base_name(path);
	char folder[PATH_MAX];
	struct stat status;

	if (!prefix)
		return false;
	snprintf(out->path, PATH_MAX, "%s/%.*s", prefix, (int)(name - path), path);
	if (!realpath(out->path, folder) || stat(folder, &status) < 0 ||
	    snprintf(out->path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
		return false;

	bool is_shared = status.st_mode & S_IWOTH;
	struct target_file_rules rules = { is_shared, is_shared, geteuid() };
	cleanup_close int root = open("/", O_PATH | O_CLOEXEC);
	cleanup_close int fd = -1;
	OWNED(error) error = target_file_open(root, out->path, &rules, &fd);

	if (error && error->code != ENOENT && error->code != ENOTDIR)
		runtime_fault(process,
			      target_error_create(error->code,
						  "%s, so the code that it lists has no names",
						  error->message));
	if (error || fstat(fd, &out->file.status) < 0)
		return false;
	if (is_older_than_process(process, found_file_wall_time(out))) {
		runtime_advise(process, target_error_create(
						0, "ignoring %s, which is older than the process",
						out->path));
		return false;
	}
	out->file.fd = take_fd(&fd);
	return true;
}

static bool open_file(struct runtime_process *process, const char *path, struct found_file *out)
{
	const struct runtimes_options *options = &process->context->options;

	return open_under(process, options->recording_folder, text_base_name(path), out) ||
	       open_under(process, options->symfs, path, out) || open_under(process, "", path, out);
}

static bool open_marked(struct runtime_process *process, const char *path,
			const struct event *marker, struct found_file *out)
{
	out->marker_time = process->start_time ? marker->time : 0;
	if (open_file(process, path, out))
		return true;
	runtime_advise(
		process,
		target_error_create(ENOENT, "cannot find %s; copy it beside the recording", path));
	return false;
}

const struct file_locator recorded_file_locator = { false, open_file, open_marked };
