#include "runtimes/dotnet/ipc.h"

#include <errno.h>

#include "common/cursor.h"
#include "common/directory.h"
#include "common/hash.h"
#include "common/text.h"
#include "runtimes/socket.h"

#define MAGIC "DOTNET_IPC_V1"
#define GREETING_MAGIC "ADVR_V1"
#define COOKIE_SIZE 16
#define FORMAT_NETTRACE 1
#define SESSION_STREAMING 0

/* The command set is the low byte. */
enum command {
	STOP_TRACING = 0x0102,
	COLLECT_TRACING_2 = 0x0302,
	COLLECT_TRACING_4 = 0x0502,
	COLLECT_TRACING_5 = 0x0602,
	RESUME_RUNTIME = 0x0104,
	REPLY_OK = 0x00ff,
};

static void write_header(struct buffer *message, enum command command)
{
	message->size = 0;
	buffer_string(message, MAGIC);
	buffer_u16(message, 0); /* the size */
	buffer_u16(message, command);
	buffer_u16(message, 0);
}

static void write_size(struct buffer *message)
{
	uint16_t size = message->size;

	if (!message->failed)
		memcpy(message->data + sizeof(MAGIC), &size, sizeof(size));
}

/* A list of events to allow. To allow all, the protocol takes an empty list to deny. */
static void write_filter(struct buffer *message, const uint32_t *only_events)
{
	size_t count = 0;

	while (only_events && only_events[count])
		count++;
	buffer_u8(message, count > 0);
	buffer_u32(message, count);
	for (size_t i = 0; i < count; i++)
		buffer_u32(message, only_events[i]);
}

static void write_provider(struct buffer *message, const struct ipc_provider *provider)
{
	size_t units = strlen(provider->name) + 1;

	buffer_u64(message, provider->keywords);
	buffer_u32(message, provider->level);
	buffer_u32(message, units);
	for (size_t i = 0; i < units; i++)
		buffer_u16(message, provider->name[i]);
	buffer_u32(message, 0); /* no arguments */
}

void ipc_write_start(struct buffer *message, const struct ipc_session *session,
		     enum ipc_start start)
{
	static const enum command commands[] = { COLLECT_TRACING_2, COLLECT_TRACING_4,
						 COLLECT_TRACING_5 };
	size_t count = 0;

	while (count < IPC_MAX_PROVIDERS && session->providers[count].name)
		count++;
	write_header(message, commands[start]);
	if (start == IPC_START_DOTNET_10)
		buffer_u32(message, SESSION_STREAMING);
	buffer_u32(message, session->buffer_megabytes);
	buffer_u32(message, FORMAT_NETTRACE);
	if (start != IPC_START_ANY) {
		buffer_u64(message, session->rundown_keywords);
		buffer_u8(message, session->wants_stacks);
	} else {
		buffer_u8(message, session->rundown_keywords != 0);
	}
	buffer_u32(message, count);
	for (size_t i = 0; i < count; i++) {
		write_provider(message, &session->providers[i]);
		if (start == IPC_START_DOTNET_10)
			write_filter(message, session->only_events);
	}
	write_size(message);
}

void ipc_write_resume(struct buffer *message)
{
	write_header(message, RESUME_RUNTIME);
	write_size(message);
}

void ipc_write_stop(struct buffer *message, uint64_t session_id)
{
	write_header(message, STOP_TRACING);
	buffer_u64(message, session_id);
	write_size(message);
}

size_t ipc_reply_size(const uint8_t header[IPC_REPLY_HEADER_SIZE])
{
	struct cursor cursor = cursor_over(header, IPC_REPLY_HEADER_SIZE);
	bool has_magic = strcmp(cursor_string(&cursor), MAGIC) == 0;
	size_t size = cursor_u16(&cursor);

	return has_magic && size >= IPC_REPLY_HEADER_SIZE && size <= IPC_REPLY_MAX_SIZE ? size : 0;
}

bool ipc_read_reply(const uint8_t *reply, size_t size, uint64_t *value)
{
	struct cursor cursor = cursor_over(reply, size);

	cursor_seek(&cursor, sizeof(MAGIC) + sizeof(uint16_t));
	bool is_ok = cursor_u16(&cursor) == REPLY_OK;

	cursor_seek(&cursor, IPC_REPLY_HEADER_SIZE);
	*value = is_ok ? cursor_u64(&cursor) : cursor_u32(&cursor);
	return is_ok && !cursor.failed;
}

bool ipc_read_greeting(const uint8_t greeting[IPC_GREETING_SIZE], uint64_t *identity)
{
	*identity = hash_bytes(greeting + sizeof(GREETING_MAGIC), COOKIE_SIZE) | 1;
	return memcmp(greeting, GREETING_MAGIC, sizeof(GREETING_MAGIC)) == 0;
}

int ipc_connect(int folder, int pid, int inner_pid)
{
	CLEANUP(directory_close) DIR *entries = directory_open(folder, ".");
	int result = entries ? -ENOENT : -errno;
	char prefix[48];

	snprintf(prefix, sizeof(prefix), "dotnet-diagnostic-%d-", inner_pid);
	directory_for_each(name, entries) {
		/* The runtime cuts the path at 107 bytes, so the name's ending may be missing. */
		int attempt = text_starts_with(name, prefix) ? socket_connect_to(pid, folder, name)
							     : -ENOENT;

		if (attempt >= 0)
			return attempt;
		if (attempt != -ENOENT)
			result = attempt;
	}
	return result;
}
