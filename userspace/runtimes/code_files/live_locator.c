#include <errno.h>
#include <inttypes.h>

#include "common/text.h"
#include "runtimes/code_files/locator.h"

static bool open_file(struct runtime_process *process, const char *path, struct found_file *out)
{
	OWNED(target_error) error = runtime_open_file(process, path, &out->file);

	/* target_open() has reported the last two. */
	if (error && error->code != ENOENT && error->code != ENOTDIR && error->code != EAGAIN &&
	    error->code != EFBIG)
		runtime_fault(process,
			      target_error_create(error->code,
						  "%s, so the code that it lists has no names",
						  error->message));
	if (error)
		return false;
	snprintf(out->path, sizeof(out->path), "%s", path);
	out->is_stale = found_file_wall_time(out) < runtime_oldest_wall_time(process);
	return true;
}

/* The link may by now lead to another file, so its name must start with `name`. */
static bool open_link(struct runtime_process *process, const char *link, const char *name,
		      struct target_file *out)
{
	char path[96];
	char destination[PATH_MAX] = {};

	snprintf(path, sizeof(path), "/proc/%d/%s", process->target->pid, link);
	if (readlink(path, destination, sizeof(destination) - 1) <= 0 ||
	    !text_starts_with(text_base_name(destination), name) || !runtime_is_alive(process))
		return false;

	OWNED(target_error)
	error = target_open_link(process->target, link,
				 &(struct target_file_rules){ .may_grow = true }, out);

	return !error;
}

/* The file may be unlinked. Its mapping needs privileges, and its descriptor may be closed. */
static bool open_marked(struct runtime_process *process, const char *path,
			const struct event *marker, struct found_file *out)
{
	const char *name = text_base_name(path);
	char link[48];

	/* A mapping that was read from /proc has the path that we see, not the process. */
	if (!process->start_time)
		path = root_inner_path(target_root(process->target), path);
	snprintf(out->path, sizeof(out->path), "%s", path);
	snprintf(link, sizeof(link), "map_files/%" PRIx64 "-%" PRIx64, marker->mapping.start,
		 marker->mapping.start + marker->mapping.size);
	if (open_link(process, link, name, &out->file))
		return true;

	OWNED(target_error) error = runtime_open_file(process, path, &out->file);

	if (!error || error->code == EAGAIN)
		return !error;
	snprintf(link, sizeof(link), "fd/%d", find_held_file(process->target->pid, name));
	if (open_link(process, link, name, &out->file))
		return true;
	runtime_advise(process, target_error_create(error->code, "its jitdump is out of reach: %s",
						    error->message));
	return false;
}

const struct file_locator live_file_locator = { true, open_file, open_marked };
