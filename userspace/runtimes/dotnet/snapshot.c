#include "runtimes/dotnet/snapshot.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "formats/nettrace/heap.h"
#include "runtimes/dotnet/ipc.h"
#include "target/open.h"

/* Collections, types and their names, the heap's objects, and a collection at once. */
#define SNAPSHOT_KEYWORDS 0x1980001
#define LEVEL_CRITICAL 1
#define LEVEL_VERBOSE 5
#define ANSWER_SECONDS 5
/* The answer that starts a snapshot comes only after the whole heap has been listed. */
#define LISTING_SECONDS 600
#define QUIET_SECONDS 2

struct client {
	struct target *target;
	int folder;
	char folder_path[PATH_MAX];
};

static bool await_input(int fd, int seconds)
{
	return TEMP_FAILURE_RETRY(poll(&(struct pollfd){ fd, POLLIN }, 1, seconds * 1000)) > 0;
}

static struct error *receive(int fd, uint8_t *data, size_t size, int seconds)
{
	for (ssize_t count; size; data += count, size -= count) {
		if (!await_input(fd, seconds))
			return error_create(
				"it did not answer in %d seconds; check that it is not stopped",
				seconds);
		count = read(fd, data, size);
		if (count <= 0)
			return error_create("it closed the connection, so it has probably exited");
	}
	return NULL;
}

static struct error *send_command(const struct client *client, const struct buffer *message,
				  int *out)
{
	cleanup_close int fd =
		ipc_connect(client->folder, client->target->pid, client->target->inner_pid);

	TRY_ALLOC(!message->failed);
	if (fd == -ENOENT)
		return error_create("it has no diagnostics socket in %s; start it with "
				    "DOTNET_EnableDiagnostics=1 and a writable TMPDIR",
				    client->folder_path);
	if (fd < 0 || send(fd, message->data, message->size, MSG_NOSIGNAL) < 0)
		return error_from_errno(fd < 0 ? -fd : errno,
					"cannot use its diagnostics socket in %s",
					client->folder_path);
	*out = take_fd(&fd);
	return NULL;
}

static struct error *start_session(const struct client *client, const struct ipc_session *session,
				   int seconds, int *fd, uint64_t *id)
{
	CLEANUP(buffer_deinit) struct buffer message = {};
	uint8_t reply[IPC_REPLY_MAX_SIZE];

	ipc_write_start(&message, session, false);
	TRY(send_command(client, &message, fd));
	TRY(receive(*fd, reply, IPC_REPLY_HEADER_SIZE, seconds));

	size_t size = ipc_reply_size(reply);

	if (size)
		TRY(receive(*fd, reply + IPC_REPLY_HEADER_SIZE, size - IPC_REPLY_HEADER_SIZE,
			    seconds));
	if (!size || !ipc_read_reply(reply, size, id))
		return error_create("it refused an EventPipe session; it allows 64 at a time");
	return NULL;
}

/* Stops the session once the snapshot has ended or nothing more comes. `heap` may be NULL. */
static struct error *read_session(const struct client *client, int fd, uint64_t id,
				  struct clr_heap *heap)
{
	CLEANUP(buffer_deinit) struct buffer message = {};
	cleanup_close int stop_fd = -1;
	uint8_t chunk[64 << 10];

	ipc_write_stop(&message, id);
	for (;;) {
		if (stop_fd < 0 &&
		    (!heap || clr_heap_has_ended(heap) || !await_input(fd, QUIET_SECONDS)))
			error_destroy(send_command(client, &message, &stop_fd));

		ssize_t size = await_input(fd, ANSWER_SECONDS) ? read(fd, chunk, sizeof(chunk)) : 0;

		if (size <= 0)
			return NULL;
		if (heap)
			TRY(clr_heap_feed(heap, chunk, size));
	}
}

static struct error *run_session(const struct client *client, const struct ipc_session *session,
				 struct clr_heap *heap)
{
	cleanup_close int fd = -1;
	uint64_t id = 0;

	TRY(start_session(client, session, heap ? LISTING_SECONDS : ANSWER_SECONDS, &fd, &id));
	return read_session(client, fd, id, heap);
}

static struct error *open_folder(struct client *client)
{
	CLEANUP(buffer_deinit) struct buffer environment = {};
	const char *folder = target_read_proc(client->target, "environ", &environment)
				     ? procfs_find_variable(&environment, "TMPDIR")
				     : NULL;

	snprintf(client->folder_path, sizeof(client->folder_path), "%s",
		 folder && *folder ? folder : "/tmp");
	OWNED(target_error)
	error = target_open_path(client->target, client->folder_path, true, &client->folder);

	return error ? error_create("%s", error->message) : NULL;
}

struct error *dotnet_take_snapshot(struct target *target, uint64_t buffer_size,
				   struct heap_graph *graph)
{
	/* The runtime names each type only once, until a session without types has come and gone.
	 */
	static const struct ipc_session reset = { "mixprof", 0, LEVEL_CRITICAL, 1 };
	struct ipc_session snapshot = { NETTRACE_RUNTIME_NAME, SNAPSHOT_KEYWORDS, LEVEL_VERBOSE,
					min_u64(buffer_size >> 20, UINT32_MAX) };
	struct client client = { target, -1 };
	struct heap_choice first = { 1 };
	OWNED(clr_heap) heap = NULL;

	TRY(open_folder(&client));
	cleanup_close int folder = client.folder;

	TRY(clr_heap_create(&first, &heap));
	TRY(run_session(&client, &reset, NULL));
	TRY(run_session(&client, &snapshot, heap));
	TRY(clr_heap_finish(heap, graph));
	return graph->nodes.count
		       ? NULL
		       : error_create("it sent no snapshot, as happens while it starts or exits");
}
