#include "store/recordings.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "common/directory.h"
#include "common/text.h"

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

static struct error *list_recordings(const char *folder, path_vector *paths)
{
	CLEANUP(directory_close) DIR *directory = opendir(folder);

	if (!directory)
		return error_from_errno(errno, "cannot read %s", folder);
	directory_for_each(name, directory) {
		struct stat status;

		if (name[0] == '.' || !text_ends_with(name, ".data") ||
		    fstatat(dirfd(directory), name, &status, 0) != 0 || !S_ISREG(status.st_mode))
			continue;
		TRY_ALLOC(vector_reserve(paths, paths->count + 1));
		TRY_ALLOC(asprintf(&paths->items[paths->count], "%s%s%s", folder,
				   text_ends_with(folder, "/") ? "" : "/", name) >= 0);
		paths->count++;
	}
	vector_sort(paths, compare_paths);
	return paths->count ? NULL : error_create("%s holds no *.data recordings", folder);
}

struct error *recordings_select(const char *folder, uint64_t since, uint64_t until,
				path_vector *paths)
{
	size_t kept = 0;

	TRY(list_recordings(folder, paths));
	/* A file that the agent named lasts until the next one starts. Others may hold any time. */
	for (size_t i = 0; i < paths->count; i++) {
		uint64_t start = start_in_name(paths->items[i]);
		uint64_t end = i + 1 < paths->count ? start_in_name(paths->items[i + 1]) : 0;

		if (start && ((until && start > until + ROTATION_SLACK) ||
			      (end && end + ROTATION_SLACK < since)))
			free(paths->items[i]);
		else
			paths->items[kept++] = paths->items[i];
	}
	paths->count = kept;
	return NULL;
}

void paths_deinit(path_vector *paths)
{
	vector_for_each(path, paths)
		free(*path);
	vector_deinit(paths);
}
