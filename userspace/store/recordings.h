/* The names of the agent's recordings, and which of a folder's recordings cover a time. */
#pragma once

#include "store/folder.h"

/* For folder_list(). */
#define RECORDING_NAME_SHAPE "mixprof-########T######.###Z.data"

typedef VECTOR(char *) path_vector;

/* The name of a recording that starts at `wall_time`. */
void recording_name(uint64_t wall_time, char name[FILE_NAME_SIZE]);

/*
 * Lists the *.data files in any folder, sorted by name. It leaves out those whose names show that
 * they end before `since` or start after `until`. Either may be 0. Fails if the folder has none.
 */
struct error *recordings_select(const char *folder, uint64_t since, uint64_t until,
				path_vector *paths);
void paths_deinit(path_vector *paths);
