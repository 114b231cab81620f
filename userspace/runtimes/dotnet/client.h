/* Sends commands to one .NET runtime and waits for its answers, wherever that runtime is. */
#pragma once

#include "common/error.h"
#include "runtimes/dotnet/ipc.h"

#define CLIENT_ANSWER_SECONDS 5

/* Embed it. Errors speak of the runtime as "it". */
struct client {
	/* Gives a connection for one command. */
	struct error *(*connect)(struct client *client, int *fd);
	/* Runs several times a second in each wait, which an error ends. May be NULL. */
	struct error *(*while_waiting)(struct client *client);
};

/* An EventPipe session. Closing its stream ends it too. */
struct client_session {
	int fd; /* the stream, or -1 */
	uint64_t id;
	int stop_fd; /* -1 until it has been asked to stop */
};

#define NO_CLIENT_SESSION ((struct client_session){ -1, 0, -1 })

void client_session_deinit(struct client_session *session);

struct error *client_start(struct client *client, const struct ipc_session *request, int seconds,
			   struct client_session *session);
/* Only the first call asks. The stream then gives the rest of its events, and ends. */
struct error *client_stop(struct client *client, struct client_session *session);
/* Lets a runtime go on that waits for a tool as it starts. */
struct error *client_resume(struct client *client);

/* Waits for up to `seconds` until `fd` can be read. */
struct error *client_wait(struct client *client, int fd, int seconds);
/* Waits for up to `milliseconds`. Returns 0 at the end of the stream, and -1 if nothing came. */
ssize_t client_read(int fd, void *data, size_t size, int milliseconds);
