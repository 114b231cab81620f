#include "agent/metrics/server.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "common/listener.h"
#include "common/text.h"
#include "common/thread.h"

#define MAX_CLIENTS 16
#define MAX_REQUEST 8192
#define PAUSE_AFTER_FAILURE_MS 100

enum {
	POLLED_STOP = MAX_CLIENTS,
	POLLED_LISTENER,
	POLLED_COUNT,
};

struct metrics_server {
	struct metrics *metrics;
	struct pollfd polled[POLLED_COUNT];
	struct buffer requests[MAX_CLIENTS];
	size_t next_slot; /* slots are reused in turn, which disconnects an idle client */
	pthread_t thread;
	bool has_thread;
	char url[LISTENER_ADDRESS_SIZE + 32];
};

static void hang_up(struct metrics_server *server, size_t slot)
{
	close_pointer(&server->polled[slot].fd);
	buffer_deinit(&server->requests[slot]);
}

static const char *status_for(const char *request)
{
	if (!text_starts_with(request, "GET ") && !text_starts_with(request, "HEAD "))
		return "405 Method Not Allowed";
	const char *path = strchr(request, ' ') + 1;

	if (!text_starts_with(path, "/metrics ") && !text_starts_with(path, "/metrics?"))
		return "404 Not Found";
	return "200 OK";
}

/* The whole answer fits a socket's buffer, so one send is enough. */
static void answer(struct metrics_server *server, int fd, const char *request)
{
	CLEANUP(buffer_deinit) struct buffer body = {};
	CLEANUP(buffer_deinit) struct buffer reply = {};
	const char *status = status_for(request);

	if (*status == '2')
		metrics_print(server->metrics, &body);
	else
		buffer_printf(&body, "Only GET /metrics is served.\n");
	buffer_printf(&reply,
		      "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
		      "Content-Length: %zu\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
		      status, body.size);
	if (!text_starts_with(request, "HEAD "))
		buffer_append(&reply, body.data, body.size);
	if (!body.failed && !reply.failed)
		send(fd, reply.data, reply.size, MSG_NOSIGNAL);
}

static void read_request(struct metrics_server *server, size_t slot)
{
	struct buffer *request = &server->requests[slot];
	int fd = server->polled[slot].fd;
	char piece[2048];
	ssize_t count = recv(fd, piece, sizeof(piece), 0);

	if (count < 0 && errno == EAGAIN)
		return;
	if (count > 0)
		buffer_printf(request, "%.*s", (int)count, piece);
	if (count > 0 && !request->failed && request->size <= MAX_REQUEST) {
		const char *text = (const char *)request->data;

		if (!strstr(text, "\r\n\r\n") && !strstr(text, "\n\n"))
			return;
		answer(server, fd, text);
	}
	hang_up(server, slot);
}

static void take_client(struct metrics_server *server)
{
	int fd = accept4(server->polled[POLLED_LISTENER].fd, NULL, NULL,
			 SOCK_CLOEXEC | SOCK_NONBLOCK);

	/* Out of descriptors, the listener stays readable, and this must not spin. */
	if (fd < 0) {
		poll(&server->polled[POLLED_STOP], 1, PAUSE_AFTER_FAILURE_MS);
		return;
	}
	hang_up(server, server->next_slot);
	server->polled[server->next_slot].fd = fd;
	server->next_slot = (server->next_slot + 1) % MAX_CLIENTS;
}

static void *serve(void *argument)
{
	struct metrics_server *server = argument;

	while (!server->polled[POLLED_STOP].revents) {
		if (poll(server->polled, POLLED_COUNT, -1) <= 0)
			continue;
		for (size_t slot = 0; slot < MAX_CLIENTS; slot++) {
			if (server->polled[slot].revents)
				read_request(server, slot);
		}
		if (server->polled[POLLED_LISTENER].revents)
			take_client(server);
	}
	return NULL;
}

struct error *metrics_server_create(const char *address, struct metrics *metrics,
				    struct metrics_server **out)
{
	OWNED(metrics_server) server = calloc(1, sizeof(*server));
	char bound[LISTENER_ADDRESS_SIZE];

	TRY_ALLOC(server);
	server->metrics = metrics;
	for (size_t i = 0; i < POLLED_COUNT; i++)
		server->polled[i] = (struct pollfd){ .fd = -1, .events = POLLIN };
	TRY(listener_open("--listen", address, &server->polled[POLLED_LISTENER].fd, bound));
	snprintf(server->url, sizeof(server->url), "http://%s/metrics", bound);
	server->polled[POLLED_STOP].fd = eventfd(0, EFD_CLOEXEC);

	int code = server->polled[POLLED_STOP].fd < 0
			   ? errno
			   : thread_start(&server->thread, "mixprof-metrics", serve, server);

	if (code)
		return error_from_errno(code, "cannot start serving metrics");
	server->has_thread = true;
	*out = take(server);
	return NULL;
}

void metrics_server_destroy(struct metrics_server *server)
{
	if (!server)
		return;
	if (server->has_thread) {
		eventfd_write(server->polled[POLLED_STOP].fd, 1);
		pthread_join(server->thread, NULL);
	}
	for (size_t slot = 0; slot < MAX_CLIENTS; slot++)
		hang_up(server, slot);
	close_pointer(&server->polled[POLLED_STOP].fd);
	close_pointer(&server->polled[POLLED_LISTENER].fd);
	free(server);
}

const char *metrics_server_url(const struct metrics_server *server)
{
	return server->url;
}
