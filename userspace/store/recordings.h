/* The names of the agent's recordings, and which of a folder's recordings a query needs. */
#pragma once

#include "store/folder.h"

/* For folder_list(). */
#define RECORDING_NAME_SHAPE "mixprof-########T######.###Z.data"

typedef VECTOR(char *) path_vector;

/* The name of a recording that starts at `wall_time`. */
void recording_name(uint64_t wall_time, char name[FILE_NAME_SIZE]);

struct recording_query {
	uint64_t since; /* wall time, or 0 */
	uint64_t until;
	char *const *services; /* with none, any will do */
	size_t service_count;
};

/*
 * Appends the *.data files of any folder, sorted by name, but for those whose names or contents
 * show that they cannot match. Sets `*other`, which the caller frees, to one that covers the time
 * and lacks the services, if there is one. Fails if the folder has no recordings.
 */
struct error *recordings_select(const char *folder, const struct recording_query *query,
				path_vector *paths, char **other);
/*
 * Appends the folder itself, unless it has no recordings and some of its subfolders have. Then it
 * appends those, sorted by name.
 */
struct error *recordings_find_folders(const char *folder, path_vector *folders);
void paths_deinit(path_vector *paths);
