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

#define IPC_ADVICE_FOR_AOT                                                                         \
	"this NativeAOT program has no diagnostics socket; build it with "                         \
	"<EventSourceSupport>true</EventSourceSupport>"

/* Of the runtime's provider, from its manifest, ClrEtwAll.man. */
#define KEYWORD_GC 0x1
#define KEYWORD_CONTENTION 0x4000
#define KEYWORD_EXCEPTIONS 0x8000
#define KEYWORD_ALLOCATION_SAMPLES UINT64_C(0x80000000000)
/* The loader, the JIT and ReadyToRun methods. */
#define KEYWORDS_FOR_METHODS UINT64_C(0x2000000018)
/*
 * The type arguments of methods. While any session has these, the runtime names a type for only one
 * heap snapshot, whoever takes it.
 */
#define KEYWORDS_FOR_GENERICS UINT64_C(0x4000080000)
#define KEYWORDS_FOR_PGO UINT64_C(0x1f000080018)
/* Collections, types and their names, the heap's objects, and a collection at once. */
#define KEYWORDS_FOR_HEAP 0x1980001
#define RUNDOWN_OF_METHODS 0x138
#define RUNDOWN_OF_EVERYTHING 0x80020139

#define IPC_MAX_PROVIDERS 3

enum ipc_level {
	LEVEL_CRITICAL = 1,
	LEVEL_INFORMATION = 4,
	LEVEL_VERBOSE = 5,
};

struct ipc_session {
	struct ipc_provider {
		const char *name; /* NULL after the last */
		uint64_t keywords;
		enum ipc_level level;
	} providers[IPC_MAX_PROVIDERS];
	uint64_t buffer_megabytes;   /* a cap: the runtime allocates as events wait */
	uint64_t rundown_keywords;   /* 0 for no rundown at the end */
	const uint32_t *only_events; /* ends in 0; NULL for all that the keywords select */
	bool wants_stacks;
};

/* The commands that start a session, the oldest first. */
enum ipc_start {
	IPC_START_ANY,      /* walks a stack for each event, and has fixed rundown keywords */
	IPC_START_DOTNET_9, /* ignores only `only_events` */
	IPC_START_DOTNET_10,
};

void ipc_write_start(struct buffer *message, const struct ipc_session *session,
		     enum ipc_start start);
void ipc_write_stop(struct buffer *message, uint64_t session_id);
void ipc_write_resume(struct buffer *message);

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
