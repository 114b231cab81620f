#include "runtimes/mono/launch/launch.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "common/text.h"

#define MAX_HOOK_SIZE (16 << 20)
#define LOADER_SEPARATORS ": ;$"

static bool find_hook_near(const char *file, char path[PATH_MAX])
{
	static const char *const places[] = { ".", "../lib/mixprof", "mixprof" };
	char real[PATH_MAX];

	if (!realpath(file, real))
		return false;
	*strrchr(real, '/') = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		char candidate[2 * PATH_MAX];

		snprintf(candidate, sizeof(candidate), "%s/%s", real, places[i]);
		if (realpath(candidate, path) &&
		    strlen(path) + sizeof("/" MONO_HOOK_FILE) <= PATH_MAX) {
			memcpy(path + strlen(path), "/" MONO_HOOK_FILE, sizeof("/" MONO_HOOK_FILE));
			if (access(path, R_OK) == 0)
				return true;
		}
	}
	return false;
}

bool mono_find_hook(char path[PATH_MAX])
{
	struct link_map *self;
	Dl_info place;

	/* This code may be in libmixprof, inside someone else's program. */
	if (dladdr1(mono_find_hook, &place, (void **)&self, RTLD_DL_LINKMAP) && self->l_name[0])
		return find_hook_near(self->l_name, path);
	return find_hook_near("/proc/self/exe", path);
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
	snprintf(copy, sizeof(copy), "%s/hook", folder);
	if (mkdir(copy, 0700) != 0 || chmod(copy, 0755) != 0)
		return error_from_errno(errno, "cannot create %s", copy);
	snprintf(copy, sizeof(copy), "%s/hook/" MONO_HOOK_FILE, folder);

	cleanup_close int fd = open(copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	int code = fd < 0 || fchmod(fd, 0644) ? errno : file_write_all(fd, hook.data, hook.size);

	if (code)
		return error_from_errno(code, "cannot write %s", copy);
	memcpy(path, copy, sizeof(copy));
	return NULL;
}

/* False if the loader cannot be told of the hook at all. */
static bool make_loadable(struct launch *launch, const char *folder, char path[PATH_MAX])
{
	bool is_nameable = !strpbrk(path, LOADER_SEPARATORS);

	if (is_nameable && anyone_can_read(path))
		return true;

	OWNED(error) error = folder ? share_hook(folder, path) : NULL;

	if (folder && !error)
		return true;
	if (!is_nameable)
		log_warning(
			launch->logger,
			"Mono cannot load %s, whose path has a space or one of \":;$\"; install "
			"mixprof elsewhere",
			path);
	else if (launch->user || launch->is_for_service)
		log_warning(
			launch->logger,
			"other users cannot read %s, so Mono will not load it for them; install "
			"mixprof under /usr/local",
			path);
	return is_nameable;
}

static bool asks_for_hook(const char *options)
{
	return options && strstr(options, "--profile=mixprof:");
}

static struct error *set_hook_options(const struct adapter_session *session, struct launch *launch,
				      const char *folder)
{
	char item[PATH_MAX];

	if (!session)
		return launch_append(launch, "MIXPROF_MONO", ',', "tidy");
	/* Whoever chose the hook's folder wants the files there afterwards. */
	if (!strstr(launch_get(launch, "MIXPROF_MONO") ?: "", "folder=") &&
	    !strstr(launch_get(launch, "MONO_ENV_OPTIONS") ?: "", "folder=")) {
		snprintf(item, sizeof(item), "folder=%s", folder);
		TRY(launch_append(launch, "MIXPROF_MONO", ',', item));
	}
	return session->options->wants_lines ? launch_append(launch, "MIXPROF_MONO", ',', "lines")
					     : NULL;
}

struct error *mono_configure(struct adapter_session *session, struct launch *launch)
{
	const char *folder;
	char hook[PATH_MAX];

	/* A recording says this only if a Mono turns up. */
	if (!mono_find_hook(hook)) {
		if (!session)
			log_warning(launch->logger,
				    "cannot find " MONO_HOOK_FILE " beside mixprof or in "
				    "../lib/mixprof, so there are no settings for Mono");
		return NULL;
	}
	TRY(launch_folder(launch, &folder));
	if ((session && !folder) || !make_loadable(launch, folder, hook))
		return NULL;
	if (!asks_for_hook(launch_get(launch, "MONO_ENV_OPTIONS")))
		TRY(launch_append(launch, "MONO_ENV_OPTIONS", ' ', "--profile=mixprof"));
	TRY(set_hook_options(session, launch, folder));
	/* Preloading disturbs sanitized, 32-bit and chrooted programs, so it is not for all. */
	if (session && session->options->command &&
	    mono_is_embedded_in(session->options->command, launch_get(launch, "PATH")))
		TRY(launch_append(launch, "LD_PRELOAD", ':', hook));
	*strrchr(hook, '/') = '\0';
	return launch_append(launch, "LD_LIBRARY_PATH", ':', hook);
}
