/* The environment of a command about to start, as the adapters add to it. */
#pragma once

#include "common/file.h"
#include "common/log.h"
#include "common/vector.h"

#define SETTINGS_VARIABLE "MIXPROF_SETTINGS"

struct launch {
	const struct logger *logger;
	const struct file_owner *user; /* who the command will run as, or NULL for ourselves */
	bool is_for_service; /* for `mixprof env`: no recorder runs, and there is no folder */

	VECTOR(char *) variables; /* NAME=VALUE, then a NULL that `count` leaves out */
	VECTOR(char *) touched;   /* the names that adapters set, or found already right */
	/* Borrowed words, then a NULL. Empty unless an adapter added options. */
	VECTOR(char *) command;
	VECTOR(char *) hooks; /* the paths of those that the command is to load */
	char *folder;
	bool lacks_folder;
};

/* Copies `base`, which ends in NULL, into a launch whose first three fields are set. */
struct error *launch_init(struct launch *launch, char *const *base);
/* Also removes the folder and all that is in it. */
void launch_deinit(struct launch *launch);

/* NULL if unset. Valid until the variable is next changed. */
const char *launch_get(const struct launch *launch, const char *name);
struct error *launch_set(struct launch *launch, const char *name, const char *format, ...)
	printf_like(3);
/* Adds an item to a list that `separator` divides, unless it is there already. */
struct error *launch_append(struct launch *launch, const char *name, char separator,
			    const char *item);
struct error *launch_prepend(struct launch *launch, const char *name, char separator,
			     const char *item);
/*
 * Lists "NAME=TEXT" in MIXPROF_SETTINGS, to say that mixprof, not the user, put `text` into the
 * variable. The files that such a setting causes are ours to remove, in a nested run too.
 */
struct error *launch_note_setting(struct launch *launch, const char *name, const char *text);
bool launch_has_setting(const struct launch *launch, const char *name, const char *text);
/* Puts `options` after the first word of `command`. Both end in NULL, and are borrowed. */
struct error *launch_add_options(struct launch *launch, char *const *command, char *const *options);

/*
 * The session's own folder for the files that it causes, made at the first call. Its path is short
 * enough for a socket and needs no quoting. Descendants that change user can create files in it,
 * but not list it. It goes, with its contents, when the recording ends. `*out` is NULL for a
 * service, or, after one warning, if no temporary folder is writable.
 */
struct error *launch_folder(struct launch *launch, const char **out);
/* Whether `path` names a file directly in that folder. */
bool launch_folder_holds(const struct launch *launch, const char *path);
/* Removes the files in that folder whose names hold "-PID.". */
void launch_remove_files_of(const struct launch *launch, int pid);
