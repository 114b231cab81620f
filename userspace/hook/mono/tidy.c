#include "hook/mono/tidy.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>

#include "common/cleanup.h"
#include "common/text.h"
#include "formats/jit/mono_events_format.h"
#include "hook/mono/code_log.h"

/* Long enough for a recorder to finish reading the files of a process that has exited. */
#define GRACE_SECONDS 60

/* A living hook holds a lock on its files, which shows across pid namespaces too. */
static bool remove_if_abandoned(int folder, const char *name)
{
	struct stat status;

	if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode) ||
	    status.st_uid != geteuid() || time(NULL) - status.st_mtime < GRACE_SECONDS)
		return false;

	cleanup_close int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);

	return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && unlinkat(folder, name, 0) == 0;
}

static void tidy_entry(int folder, const char *entry)
{
	const char *dash = strchr(entry, '-');
	int pid = dash ? (int)strtol(dash + 1, NULL, 10) : 0;
	char name[32];

	if (text_starts_with(entry, ".mixprof-") && pid > 0)
		remove_if_abandoned(folder, entry);
	/* Other runtimes write jitdumps too; ours are those with events beside them. */
	snprintf(name, sizeof(name), MONO_EVENTS_FILE, pid);
	if (strcmp(entry, name) != 0 || !remove_if_abandoned(folder, name))
		return;
	snprintf(name, sizeof(name), CODE_LOG_FILE, pid);
	remove_if_abandoned(folder, name);
}

static void tidy_at(int parent, const char *path, bool is_private)
{
	cleanup_close int fd =
		openat(parent, path, O_RDONLY | O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) != 0)
		return;
	if (is_private &&
	    (status.st_uid != geteuid() || time(NULL) - status.st_mtime < GRACE_SECONDS))
		return;

	DIR *folder = fdopendir(fd);

	if (!folder)
		return;
	take_fd(&fd);
	for (struct dirent *entry; (entry = readdir(folder));) {
		if (!is_private && text_starts_with(entry->d_name, PRIVATE_FOLDER_PREFIX))
			tidy_at(dirfd(folder), entry->d_name, true);
		else
			tidy_entry(dirfd(folder), entry->d_name);
	}
	closedir(folder);
	if (is_private)
		unlinkat(parent, path, AT_REMOVEDIR);
}

void tidy_folder(const char *folder)
{
	tidy_at(AT_FDCWD, folder, false);
}
