/* What a .NET runtime sends on its diagnostic socket before a trace: a greeting, or a reply. */
#include "runtimes/dotnet/ipc.h"
#include "tests/fuzz/support.h"

/* A block of just that size, so that the sanitizer sees a read past it. */
static uint8_t *copy_of(const uint8_t *data, size_t size)
{
	return memcpy(malloc(size), data, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint64_t value;

	if (size >= IPC_GREETING_SIZE) {
		cleanup_free uint8_t *greeting = copy_of(data, IPC_GREETING_SIZE);

		ipc_read_greeting(greeting, &value);
	}
	if (size < IPC_REPLY_HEADER_SIZE)
		return 0;
	cleanup_free uint8_t *header = copy_of(data, IPC_REPLY_HEADER_SIZE);
	size_t reply_size = ipc_reply_size(header);

	assert(reply_size <= IPC_REPLY_MAX_SIZE);
	if (!reply_size || reply_size > size)
		return 0;
	cleanup_free uint8_t *reply = copy_of(data, reply_size);

	if (ipc_read_reply(reply, reply_size, &value))
		fuzz_reached();
	return 0;
}
