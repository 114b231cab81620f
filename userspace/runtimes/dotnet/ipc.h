/*
 * The messages of .NET's diagnostics protocol (ipc-protocol.md in dotnet/diagnostics), and the
 * socket on which a runtime listens for them. A connection carries one command.
 */
#pragma once

#include "common/buffer.h"

#define IPC_GREETING_SIZE 34
#define IPC_REPLY_HEADER_SIZE 20
#define IPC_REPLY_MAX_SIZE 28
#define IPC_UNKNOWN_COMMAND 0x80131385

struct ipc_session {
	const char *provider;
	uint64_t keywords;
	uint32_t level;
	uint32_t buffer_megabytes; /* a cap: the runtime allocates as events wait */
	uint64_t rundown_keywords; /* 0 for no rundown at the end */
	bool wants_stacks;
	const uint32_t *only_events; /* ends in 0; NULL for all that the keywords select */
};

/*
 * The modern command is unknown before .NET 10. The other one walks a stack for each event, ignores
 * `only_events`, and has a fixed set of rundown keywords.
 */
void ipc_write_start(struct buffer *message, const struct ipc_session *session, bool is_modern);
void ipc_write_stop(struct buffer *message, uint64_t session_id);

/* The whole size of the reply that starts with this header, or 0 if it is not a valid one. */
size_t ipc_reply_size(const uint8_t header[IPC_REPLY_HEADER_SIZE]);
/* True with the session's id as `value`, or false with the runtime's error code. */
bool ipc_read_reply(const uint8_t *reply, size_t size, uint64_t *value);
/* What a runtime says when it connects to a tool. `identity` differs between any two runtimes. */
bool ipc_read_greeting(const uint8_t greeting[IPC_GREETING_SIZE], uint64_t *identity);

/*
 * A non-blocking connection to the socket in `folder` on which the process `pid` listens, or a
 * negated errno value. Dead processes and other containers can have the same `inner_pid`.
 */
int ipc_connect(int folder, int pid, int inner_pid);
