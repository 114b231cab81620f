#include "runtimes/hook_file.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "common/text.h"

#define MAX_HOOK_SIZE (16 << 20)
#define LOADER_SEPARATORS ": ;$"

static bool find_hook_near(const char *file, const char *name, char path[PATH_MAX])
{
	static const char *const places[] = { ".", "../lib/mixprof", "mixprof" };
	char real[PATH_MAX];

	if (!realpath(file, real))
		return false;
	*strrchr(real, '/') = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		char candidate[2 * PATH_MAX];
		char folder[PATH_MAX];

		snprintf(candidate, sizeof(candidate), "%s/%s", real, places[i]);
		if (realpath(candidate, folder) &&
		    snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX &&
		    access(path, R_OK) == 0)
			return true;
	}
	return false;
}

bool hook_file_find(const char *name, char path[PATH_MAX])
{
	struct link_map *self;
	Dl_info place;

	/* This code may be in libmixprof, inside someone else's program. */
	if (dladdr1(hook_file_find, &place, (void **)&self, RTLD_DL_LINKMAP) && self->l_name[0])
		return find_hook_near(self->l_name, name, path);
	return find_hook_near("/proc/self/exe", name, path);
}

static bool anyone_can_read(const char *path)
{
	char folder[PATH_MAX];
	struct stat status;

	if (stat(path, &status) != 0 || !(status.st_mode & S_IROTH))
		return false;
	snprintf(folder, sizeof(folder), "%s", path);
	for (char *slash; (slash = strrchr(folder, '/')) > folder;) {
		*slash = '\0';
		if (stat(folder, &status) != 0 || !(status.st_mode & S_IXOTH))
			return false;
	}
	return true;
}

/*
 * Copies the hook to where every user can load it, and changes `path` to the copy. That gets a
 * folder of its own, because others can write in the session's and the loader will search it.
 */
static struct error *share_hook(const char *folder, char path[PATH_MAX])
{
	CLEANUP(buffer_deinit) struct buffer hook = {};
	struct statvfs mount;
	char copy[PATH_MAX];

	if (statvfs(folder, &mount) == 0 && (mount.f_flag & ST_NOEXEC))
		return error_create("%s is mounted noexec", folder);
	TRY(file_read(path, MAX_HOOK_SIZE, &hook));
	snprintf(copy, sizeof(copy), "%s/%s.d", folder, text_base_name(path));
	if (mkdir(copy, 0700) != 0 || chmod(copy, 0755) != 0)
		return error_from_errno(errno, "cannot create %s", copy);
	snprintf(copy + strlen(copy), sizeof(copy) - strlen(copy), "/%s", text_base_name(path));

	cleanup_close int fd = open(copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	int code = fd < 0 || fchmod(fd, 0644) ? errno : file_write_all(fd, hook.data, hook.size);

	if (code)
		return error_from_errno(code, "cannot write %s", copy);
	memcpy(path, copy, sizeof(copy));
	return NULL;
}

static bool make_loadable(struct launch *launch, const char *folder, char path[PATH_MAX])
{
	bool is_nameable = !strpbrk(path, LOADER_SEPARATORS);

	if (is_nameable && anyone_can_read(path))
		return true;

	OWNED(error) error = folder ? share_hook(folder, path) : NULL;

	if (folder && !error)
		return true;
	if (!is_nameable)
		log_warning(launch->logger,
			    "programs cannot load %s, whose path has a space or one of \":;$\"; "
			    "install "
			    "mixprof elsewhere",
			    path);
	else if (launch->user || launch->is_for_service)
		log_warning(
			launch->logger,
			"other users cannot read %s, so their programs will not load it; install "
			"mixprof under /usr/local",
			path);
	return is_nameable;
}

bool hook_file_offer(struct launch *launch, const char *folder, char path[PATH_MAX])
{
	cleanup_free char *copy = make_loadable(launch, folder, path) ? strdup(path) : NULL;

	return copy && vector_push(&launch->hooks, take(copy));
}

struct error *native_hook_configure(struct launch *launch, const struct runtimes_options *options)
{
	uint64_t period = runtimes_allocation_period(options);
	const char *folder;
	char hook[PATH_MAX];

	if (!options->has_probes || (!period && !runtimes_counter(options, COUNTER_EXCEPTION)))
		return NULL;
	/* The functions that it stands in for then get probes of their own. */
	if (!hook_file_find(NATIVE_HOOK_FILE, hook)) {
		log_warning(launch->logger,
			    "cannot find " NATIVE_HOOK_FILE " beside mixprof or in ../lib/mixprof");
		return NULL;
	}
	TRY(launch_folder(launch, &folder));
	if (!hook_file_offer(launch, folder, hook))
		return NULL;
	TRY(launch_set(launch, "MIXPROF_ALLOC", "%" PRIu64, period));
	/* It must come before any allocator that the user preloads. */
	return launch_prepend(launch, "LD_PRELOAD", ':', hook);
}
