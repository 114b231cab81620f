/* The command being profiled. It is forked first, and held until its events are open. */
#pragma once

#include "common/file.h"
#include "common/vector.h"

/* A user to run as. */
struct account {
	struct file_owner ids;
	VECTOR(gid_t) groups;
	VECTOR(char *) environment; /* ours with the user's HOME, USER and LOGNAME; ends in NULL */
};

struct error *account_init(struct account *account, const char *name);
void account_deinit(struct account *account);

struct child_options {
	const char *name;              /* of the program */
	const struct account *account; /* or NULL */
	bool prints_to_stderr;         /* the recording has standard output */
	bool avoids_terminal;          /* standard streams that are one become /dev/null */
};

/* A zeroed child is no child. */
struct child {
	int pid;
	int socket; /* releases it, and brings back the error if its exec fails */
	const char *name;
	struct child_program *program; /* shared with it until it is released */
	bool has_exited;
	int exit_status; /* as a shell gives it */
};

struct error *child_init(struct child *child, const struct child_options *options);
/* One that was never released exits. One that is running runs on. */
void child_deinit(struct child *child);

/* Copies what it is to run. Both end in NULL. Call it once, before the release. */
struct error *child_set_program(struct child *child, char *const *command,
				char *const *environment);
/* Whether the system lets us read its memory. */
bool child_is_readable(const struct child *child);
struct error *child_release(struct child *child);
/* Reaps it if it has exited, without waiting. */
bool child_has_exited(struct child *child);
