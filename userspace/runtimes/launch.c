#include "runtimes/launch.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "common/directory.h"
#include "common/text.h"

#define MAX_PARENT_LENGTH 40 /* a socket's whole path has 107 bytes */
#define MAX_SETTING_LENGTH 255
#define MAX_REMOVED_DEPTH 16
#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-"

static struct error *add_variable(struct launch *launch, char *owned)
{
	cleanup_free char *variable = owned;

	TRY_ALLOC(variable && vector_reserve(&launch->variables, launch->variables.count + 2));
	launch->variables.items[launch->variables.count++] = take(variable);
	launch->variables.items[launch->variables.count] = NULL;
	return NULL;
}

struct error *launch_init(struct launch *launch, char *const *base)
{
	TRY_ALLOC(vector_reserve(&launch->variables, 1));
	launch->variables.items[0] = NULL;
	for (; base && *base; base++)
		TRY(add_variable(launch, strdup(*base)));
	return NULL;
}

/* By descriptor, since a target that is still inside could swap a folder for a link. */
static void remove_tree(int parent, const char *name, int depth)
{
	/* A mount point answers EBUSY, and is not entered. */
	if (unlinkat(parent, name, 0) == 0 || unlinkat(parent, name, AT_REMOVEDIR) == 0 ||
	    (errno != ENOTEMPTY && errno != EEXIST) || depth == MAX_REMOVED_DEPTH)
		return;

	cleanup_close int fd =
		openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	CLEANUP(directory_close) DIR *folder = directory_open(fd, ".");

	directory_for_each(entry, folder)
		remove_tree(fd, entry, depth + 1);
	unlinkat(parent, name, AT_REMOVEDIR);
}

void launch_deinit(struct launch *launch)
{
	if (launch->folder) {
		*strrchr(launch->folder, '/') = '\0';
		/* Lock the targets out first, so that they cannot add files meanwhile. */
		chmod(launch->folder, 0700);
		remove_tree(AT_FDCWD, launch->folder, 0);
		free(take(launch->folder));
	}
	vector_for_each(variable, &launch->variables)
		free(*variable);
	vector_for_each(name, &launch->touched)
		free(*name);
	vector_for_each(path, &launch->hooks)
		free(*path);
	vector_deinit(&launch->hooks);
	vector_deinit(&launch->variables);
	vector_deinit(&launch->touched);
	vector_deinit(&launch->command);
}

static char **find_variable(const struct launch *launch, const char *name)
{
	vector_for_each(variable, &launch->variables) {
		if (text_starts_with(*variable, name) && (*variable)[strlen(name)] == '=')
			return variable;
	}
	return NULL;
}

const char *launch_get(const struct launch *launch, const char *name)
{
	char **variable = find_variable(launch, name);

	return variable ? *variable + strlen(name) + 1 : NULL;
}

static struct error *touch(struct launch *launch, const char *name)
{
	vector_for_each(touched, &launch->touched) {
		if (strcmp(*touched, name) == 0)
			return NULL;
	}
	cleanup_free char *copy = strdup(name);

	TRY_ALLOC(copy && vector_push(&launch->touched, take(copy)));
	return NULL;
}

struct error *launch_set(struct launch *launch, const char *name, const char *format, ...)
{
	cleanup_free char *value = NULL;
	char *variable;
	va_list arguments;

	TRY(touch(launch, name));
	va_start(arguments, format);
	if (vasprintf(&value, format, arguments) < 0)
		value = NULL;
	va_end(arguments);
	TRY_ALLOC(value && asprintf(&variable, "%s=%s", name, value) >= 0);

	char **old = find_variable(launch, name);

	if (!old)
		return add_variable(launch, variable);
	free(*old);
	*old = variable;
	return NULL;
}

static bool list_holds(const char *list, char separator, const char *item)
{
	size_t length = strlen(item);

	for (const char *at = list; length && (at = strstr(at, item)); at++) {
		if ((at == list || at[-1] == separator) && (!at[length] || at[length] == separator))
			return true;
	}
	return false;
}

static struct error *add_item(struct launch *launch, const char *name, char separator,
			      const char *item, bool goes_first)
{
	const char *list = launch_get(launch, name);

	if (!list || !*list)
		return launch_set(launch, name, "%s", item);
	if (list_holds(list, separator, item))
		return touch(launch, name);
	return launch_set(launch, name, "%s%c%s", goes_first ? item : list, separator,
			  goes_first ? list : item);
}

struct error *launch_append(struct launch *launch, const char *name, char separator,
			    const char *item)
{
	return add_item(launch, name, separator, item, false);
}

struct error *launch_prepend(struct launch *launch, const char *name, char separator,
			     const char *item)
{
	return add_item(launch, name, separator, item, true);
}

struct error *launch_note_setting(struct launch *launch, const char *name, const char *text)
{
	char item[MAX_SETTING_LENGTH + 1];

	assert(!strchr(text, ';') && strlen(name) + strlen(text) < MAX_SETTING_LENGTH);
	snprintf(item, sizeof(item), "%s=%s", name, text);
	return launch_append(launch, SETTINGS_VARIABLE, ';', item);
}

bool launch_has_setting(const struct launch *launch, const char *name, const char *text)
{
	char item[MAX_SETTING_LENGTH + 1];

	snprintf(item, sizeof(item), "%s=%s", name, text);
	return list_holds(launch_get(launch, SETTINGS_VARIABLE) ?: "", ';', item);
}

struct error *launch_add_options(struct launch *launch, char *const *command, char *const *options)
{
	TRY_ALLOC(vector_push(&launch->command, *command++));
	for (; *options; options++)
		TRY_ALLOC(vector_push(&launch->command, *options));
	do
		TRY_ALLOC(vector_push(&launch->command, *command));
	while (*command++);
	return NULL;
}

/*
 * Makes PARENT/mixprof-XXXXXX/SECRET. Anyone may write in the inner folder, since a command may
 * change user, but nobody can list either, so only those who were given the path can find it.
 */
static char *make_folder(const char *parent)
{
	char outer[MAX_PARENT_LENGTH + sizeof("/mixprof-XXXXXX")];
	char *inner;
	uint64_t secret;

	if (!parent || parent[0] != '/' || strlen(parent) > MAX_PARENT_LENGTH ||
	    parent[strspn(parent, PLAIN_CHARACTERS)] ||
	    getrandom(&secret, sizeof(secret), 0) != sizeof(secret))
		return NULL;
	snprintf(outer, sizeof(outer), "%s/mixprof-XXXXXX", parent);
	if (!mkdtemp(outer))
		return NULL;
	if (asprintf(&inner, "%s/%012llx", outer, (unsigned long long)secret >> 16) >= 0) {
		if (mkdir(inner, 0700) == 0 && chmod(inner, 01733) == 0 && chmod(outer, 0711) == 0)
			return inner;
		rmdir(inner);
		free(inner);
	}
	rmdir(outer);
	return NULL;
}

/* NULL if another user could swap what we make there for a link, which chmod() would follow. */
static const char *own_temporary_folder(void)
{
	const char *path = getenv("TMPDIR");
	struct stat status;

	if (!path || stat(path, &status) != 0 || (status.st_uid && status.st_uid != geteuid()))
		return NULL;
	return !(status.st_mode & (S_IWGRP | S_IWOTH)) || status.st_mode & S_ISVTX ? path : NULL;
}

struct error *launch_folder(struct launch *launch, const char **out)
{
	/* Another user may not be able to enter our TMPDIR. */
	const char *parents[] = { launch->user ? NULL : own_temporary_folder(), "/tmp", "/var/tmp",
				  "/dev/shm" };

	if (!launch->folder && !launch->is_for_service && !launch->lacks_folder) {
		for (size_t i = 0; i < ARRAY_SIZE(parents) && !launch->folder; i++)
			launch->folder = make_folder(parents[i]);
		launch->lacks_folder = !launch->folder;
		if (launch->lacks_folder)
			log_warning(launch->logger,
				    "no temporary folder is writable, so JIT code may go unnamed; "
				    "set TMPDIR to one that is");
	}
	*out = launch->folder;
	return NULL;
}

bool launch_folder_holds(const struct launch *launch, const char *path)
{
	return launch->folder && text_starts_with(path, launch->folder) &&
	       text_base_name(path) == path + strlen(launch->folder) + 1;
}

void launch_remove_files_of(const struct launch *launch, int pid)
{
	CLEANUP(directory_close)
	DIR *folder = launch->folder ? directory_open(AT_FDCWD, launch->folder) : NULL;
	char mark[16];

	snprintf(mark, sizeof(mark), "-%d.", pid);
	if (!folder)
		return;
	directory_for_each(name, folder) {
		if (strstr(name, mark))
			unlinkat(dirfd(folder), name, 0);
	}
}
