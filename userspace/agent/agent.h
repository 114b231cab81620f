/*
 * A session that runs for months: it rotates recordings, and may push profiles and serve metrics.
 * One thread calls all of these.
 *
 *	agent_create()  agent_start()  while (!session_is_over()) agent_poll()  agent_finish()
 */
#pragma once

#include "agent/budget.h"
#include "agent/push/push.h"
#include "store/rotation.h"

struct agent;

struct agent_options {
	const char *folder;
	const char *config_path;    /* or NULL; with it, the session's options must name events */
	const char *listen_address; /* or NULL */
	struct rotation_options rotation;
	struct push_options push; /* off unless it has a URL */
	struct budget_options budget;
};

/* The session's logger is called from several threads. What both options point at is borrowed. */
struct error *agent_create(const struct agent_options *options,
			   const struct session_options *session_options, struct agent **out);
void agent_destroy(struct agent *agent);
DEFINE_OWNED(agent)

struct error *agent_start(struct agent *agent);
/* Trouble with the disk or the server is not an error. After one, only destroy it. */
struct error *agent_poll(struct agent *agent);
/* Closes the current recording, and pushes, once all samples up to now have come. */
void agent_rotate(struct agent *agent);
/* Has a later agent_poll() read the configuration again. A bad one is logged, and changes nothing.
 */
void agent_request_reload(struct agent *agent);
struct error *agent_finish(struct agent *agent);

/* A poll may replace it. */
struct session *agent_session(struct agent *agent);
