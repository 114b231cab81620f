#include "runtimes/dotnet/client.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "common/clock.h"

#define WAIT_MILLISECONDS 20

void client_session_deinit(struct client_session *session)
{
	close_pointer(&session->fd);
	close_pointer(&session->stop_fd);
}

ssize_t client_read(int fd, void *data, size_t size, int milliseconds)
{
	if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){ fd, POLLIN }, 1, milliseconds)) <= 0)
		return -1;
	ssize_t count = read(fd, data, size);

	return count < 0 && errno != EAGAIN ? 0 : count;
}

struct error *client_wait(struct client *client, int fd, int seconds)
{
	for (uint64_t end = clock_now() + seconds * SECOND;
	     clock_now() < end &&
	     poll(&(struct pollfd){ fd, POLLIN }, 1, WAIT_MILLISECONDS) <= 0;) {
		if (client->while_waiting)
			TRY(client->while_waiting(client));
	}
	return NULL;
}

static struct error *receive(struct client *client, int fd, uint8_t *data, size_t size, int seconds)
{
	for (ssize_t count; size; data += count, size -= count) {
		TRY(client_wait(client, fd, seconds));
		count = client_read(fd, data, size, 0);
		if (count < 0)
			return error_create(
				"it did not answer in %d seconds; check that it is not stopped",
				seconds);
		if (!count)
			return error_create("it closed the connection, so it has probably exited");
	}
	return NULL;
}

static struct error *send_command(struct client *client, const struct buffer *message, int *fd)
{
	TRY_ALLOC(!message->failed);
	TRY(client->connect(client, fd));
	if (send(*fd, message->data, message->size, MSG_NOSIGNAL) < 0)
		return error_from_errno(errno, "cannot send it a command");
	return NULL;
}

struct error *client_start(struct client *client, const struct ipc_session *request, int seconds,
			   struct client_session *session)
{
	CLEANUP(buffer_deinit) struct buffer message = {};
	uint8_t reply[IPC_REPLY_MAX_SIZE];

	ipc_write_start(&message, request, IPC_START_ANY);
	TRY(send_command(client, &message, &session->fd));
	TRY(receive(client, session->fd, reply, IPC_REPLY_HEADER_SIZE, seconds));

	size_t size = ipc_reply_size(reply);

	if (!size)
		return error_create("its answer is not one of .NET's diagnostics protocol");
	TRY(receive(client, session->fd, reply + IPC_REPLY_HEADER_SIZE,
		    size - IPC_REPLY_HEADER_SIZE, seconds));
	if (!ipc_read_reply(reply, size, &session->id))
		return error_create("it refused an EventPipe session; it allows 64 at a time");
	return NULL;
}

struct error *client_stop(struct client *client, struct client_session *session)
{
	CLEANUP(buffer_deinit) struct buffer message = {};

	ipc_write_stop(&message, session->id);
	return session->stop_fd < 0 ? send_command(client, &message, &session->stop_fd) : NULL;
}

struct error *client_resume(struct client *client)
{
	CLEANUP(buffer_deinit) struct buffer message = {};
	uint8_t reply[IPC_REPLY_HEADER_SIZE];
	cleanup_close int fd = -1;

	ipc_write_resume(&message);
	TRY(send_command(client, &message, &fd));
	return receive(client, fd, reply, sizeof(reply), CLIENT_ANSWER_SECONDS);
}
