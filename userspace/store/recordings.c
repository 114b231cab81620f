#include "store/recordings.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "common/directory.h"
#include "common/text.h"
#include "store/index.h"

#define NAME_START "mixprof-%Y%m%dT%H%M%S."
#define NAME_END "Z.data"
/* How far a file's samples may stray from the times in its name and in the next. */
#define ROTATION_SLACK (5 * SECOND)

void recording_name(uint64_t wall_time, char name[FILE_NAME_SIZE])
{
	time_t seconds = (time_t)(wall_time / SECOND);
	struct tm fields;
	size_t length = strftime(name, FILE_NAME_SIZE, NAME_START, gmtime_r(&seconds, &fields));

	snprintf(name + length, FILE_NAME_SIZE - length, "%03" PRIu64 NAME_END,
		 wall_time % SECOND / MILLISECOND);
}

/* 0 unless the agent named the file. */
static uint64_t start_in_name(const char *path)
{
	struct tm fields = {};
	const char *rest = strptime(text_base_name(path), NAME_START, &fields);

	if (!rest || strspn(rest, "0123456789") != 3 || strcmp(rest + 3, NAME_END) != 0)
		return 0;
	return timegm(&fields) * SECOND + strtoul(rest, NULL, 10) * MILLISECOND;
}

static int compare_paths(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static struct error *add_path(path_vector *paths, const char *folder, const char *name)
{
	TRY_ALLOC(vector_reserve(paths, paths->count + 1));
	TRY_ALLOC(asprintf(&paths->items[paths->count], "%s%s%s", folder,
			   !*name || text_ends_with(folder, "/") ? "" : "/", name) >= 0);
	paths->count++;
	return NULL;
}

static bool has_type(DIR *directory, const char *name, mode_t type)
{
	struct stat status;

	return name[0] != '.' && fstatat(dirfd(directory), name, &status, 0) == 0 &&
	       (status.st_mode & S_IFMT) == type;
}

static bool is_recording(DIR *directory, const char *name)
{
	return text_ends_with(name, ".data") && has_type(directory, name, S_IFREG);
}

static struct error *list_recordings(const char *folder, path_vector *paths)
{
	CLEANUP(directory_close) DIR *directory = opendir(folder);

	if (!directory)
		return error_from_errno(errno, "cannot read %s", folder);
	directory_for_each(name, directory) {
		if (is_recording(directory, name))
			TRY(add_path(paths, folder, name));
	}
	vector_sort(paths, compare_paths);
	return paths->count ? NULL : error_create("%s holds no *.data recordings", folder);
}

/* One that cannot be listed may have some, and reading it will say why it cannot. */
static bool may_have_recordings(int parent, const char *folder)
{
	CLEANUP(directory_close) DIR *directory = directory_open(parent, folder);

	if (!directory)
		return strcmp(folder, "lost+found") != 0;
	directory_for_each(name, directory) {
		if (is_recording(directory, name))
			return true;
	}
	return false;
}

struct error *recordings_find_folders(const char *folder, path_vector *folders)
{
	CLEANUP(directory_close)
	DIR *directory = may_have_recordings(AT_FDCWD, folder) ? NULL : opendir(folder);
	size_t start = folders->count;

	if (!directory)
		return add_path(folders, folder, "");
	directory_for_each(name, directory) {
		if (has_type(directory, name, S_IFDIR) &&
		    may_have_recordings(dirfd(directory), name))
			TRY(add_path(folders, folder, name));
	}
	if (folders->count == start)
		return add_path(folders, folder, "");
	qsort(folders->items + start, folders->count - start, sizeof(char *), compare_paths);
	return NULL;
}

struct selector {
	const struct recording_query *query;
	bool is_one_agents; /* so each file lasts until the next one starts */
	struct index index;
	struct buffer storage;
};

static void selector_deinit(struct selector *selector)
{
	index_deinit(&selector->index);
	buffer_deinit(&selector->storage);
}

static bool find_contents(struct selector *selector, const char *path, struct stored_contents *out)
{
	struct stat status;

	return (stat(path, &status) == 0 &&
		index_find(&selector->index, text_base_name(path), status.st_size, out)) ||
	       contents_read(path, &selector->storage, out);
}

/* Only the agent's names tell a time. Other files may hold any. */
static bool may_cover_time(struct selector *selector, const char *path, const char *next_path)
{
	const struct recording_query *query = selector->query;
	uint64_t start = start_in_name(path);
	uint64_t next_start = next_path ? start_in_name(next_path) : 0;
	struct stored_contents contents;

	if (start && query->until && start > query->until + ROTATION_SLACK)
		return false;
	if (!start || !next_start || next_start + ROTATION_SLACK >= query->since)
		return true;
	return !selector->is_one_agents && find_contents(selector, path, &contents) &&
	       contents.last_time >= query->since;
}

static bool may_have_service(struct selector *selector, const char *path, bool *has_others)
{
	const struct recording_query *query = selector->query;
	struct stored_contents contents;

	if (!query->service_count || !find_contents(selector, path, &contents))
		return true;
	for (size_t i = 0; i < query->service_count; i++) {
		if (contents_may_have_service(&contents, query->services[i]))
			return true;
	}
	*has_others = contents.services.size;
	return false;
}

struct error *recordings_select(const char *folder, const struct recording_query *query,
				path_vector *paths, char **other)
{
	CLEANUP(selector_deinit) struct selector selector = { query };
	CLEANUP(paths_deinit) path_vector all = {};
	char layout[PATH_MAX];

	TRY(list_recordings(folder, &all));
	snprintf(layout, sizeof(layout), "%s/" LAYOUT_NAME, folder);
	selector.is_one_agents = access(layout, F_OK) == 0;
	if (query->service_count)
		TRY(index_load(&selector.index, folder));
	for (size_t i = 0; i < all.count; i++) {
		char **path = &all.items[i];
		bool has_others;

		assert(*path);
		if (!may_cover_time(&selector, *path, i + 1 < all.count ? path[1] : NULL))
			continue;
		if (may_have_service(&selector, *path, &has_others)) {
			TRY_ALLOC(vector_push(paths, *path));
			*path = NULL;
		} else if (!*other || has_others) {
			free(*other);
			*other = take(*path);
		}
	}
	return NULL;
}

void paths_deinit(path_vector *paths)
{
	vector_for_each(path, paths)
		free(*path);
	vector_deinit(paths);
}
