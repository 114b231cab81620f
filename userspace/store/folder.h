/*
 * The agent's folder, which one agent holds at a time:
 *
 *	layout                              "mixprof agent 1"
 *	mixprof-20260131T031200.000Z.data   a recording, named for its start
 *	.mixprof-index                      see index.h
 *	spool/01769829120000000000.push     see spool.h
 *
 * Whatever else is there belongs to someone else, and is left alone.
 */
#pragma once

#include "common/file.h"
#include "common/vector.h"

#define FILE_NAME_SIZE 40
#define LAYOUT_NAME "layout"
/* A new file has this name until it is readable, so a kill leaves no broken recording. */
#define UNFINISHED_NAME ".mixprof-unfinished"

struct folder {
	const char *path;
	int fd; /* holds the lock */
};

/* Makes the folder if it is missing. `path` is borrowed. Deinit it after a failure too. */
struct error *folder_init(struct folder *folder, const char *path,
			  const struct file_owner *sudo_user);
void folder_deinit(struct folder *folder);
/* Makes and opens a folder inside, which nobody else may write to. */
struct error *folder_init_inside(struct folder *folder, const struct folder *parent,
				 const char *name);

/* An empty file under UNFINISHED_NAME, or -1 with errno set. */
int folder_begin_file(const struct folder *folder);
/* Gives that file its name. 0, or an errno value. */
int folder_name_file(const struct folder *folder, const char *name);
void folder_remove(const struct folder *folder, const char *name);
bool folder_has(const struct folder *folder, const char *name);
bool folder_is_deleted(const struct folder *folder);

struct own_file {
	char name[FILE_NAME_SIZE];
	uint64_t size;
	uint64_t wall_time; /* of the last write */
};

typedef VECTOR(struct own_file) own_file_vector;

/* Lists our regular files whose names fit `shape`, in which "#" is any digit. Sorted by name. */
struct error *folder_list(const struct folder *folder, const char *shape, own_file_vector *files);
