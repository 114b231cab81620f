/*
 * The EventPipe sessions with one .NET process. A thread of its own starts them, and empties their
 * sockets into buffers within the allowance, so that the runtime never waits on the rest of the
 * profiler. If we die, the runtime ends each session at its next write.
 *
 * Any thread may call these functions, but none after link_destroy().
 */
#pragma once

#include "common/buffer.h"
#include "common/error.h"
#include "runtimes/options.h"

/* The runtime sends its events every 100 ms, from a thread that may have to wait its turn. */
#define LINK_LATENCY (200 * MILLISECOND)
#define LINK_TIMEOUT_SECONDS 5

enum channel_kind {
	CHANNEL_METHODS,
	CHANNEL_COLLECTIONS,
	CHANNEL_CALLS,   /* allocations, contention and exceptions */
	CHANNEL_KEPT,    /* the trace for the user */
	CHANNEL_RUNDOWN, /* lists the methods that are older than the others */
	CHANNEL_COUNT,
};

enum link_failure {
	LINK_OK,
	LINK_NO_SOCKET, /* the detail is an errno value */
	LINK_NO_ANSWER,
	LINK_REFUSED, /* the detail is the runtime's error code */
	LINK_OVERFLOWED,
	LINK_UNLOADING, /* it was not safe to list the older methods */
};

enum rundown_state {
	RUNDOWN_PENDING,
	RUNDOWN_SKIPPED,  /* there was nothing to list, or it could not be asked for */
	RUNDOWN_DECLINED, /* there are older methods, and they were not asked for */
	RUNDOWN_DONE,
};

struct link_status {
	enum link_failure failure;
	uint32_t failure_detail;
	uint64_t watched_since; /* when method events began; 0 if they have not */
	enum rundown_state rundown;
	uint64_t listed_at; /* when the rundown ended, or 0 */
	int code_fd;        /* the memfd of its code, which the link owns, or -1 */
	bool is_finished;   /* no more bytes will come */
};

struct link_options {
	int pid;
	int inner_pid;
	int folder; /* holds the runtime's socket; the link closes it. -1 to await link_offer(). */
	uint64_t since; /* the stream waits here for the names of existing methods */
	const struct runtimes_options *recording;
	bool is_established; /* the process is older than the recording */
};

struct link;

struct error *link_create(const struct link_options *options, struct link **out);
/* Returns at once, and leaves to the runtime any session that link_stop() has not ended. */
void link_destroy(struct link *link);

/* Hands over a connection that the runtime made, for the next command. */
void link_offer(struct link *link, int fd);
/* Says whether to ask for the methods that are older than the session. Only the first call counts.
 */
void link_decide_rundown(struct link *link, bool is_wanted);
/* Asks the runtime to send what it has and to end the sessions. */
void link_stop(struct link *link);

struct link_status link_status(struct link *link);
/* Exchanges `bytes`, which is empty, for what a channel has received. */
void link_take(struct link *link, enum channel_kind kind, struct buffer *bytes);
/* The time that the stream should not pass yet, or UINT64_MAX. */
uint64_t link_horizon(struct link *link);
