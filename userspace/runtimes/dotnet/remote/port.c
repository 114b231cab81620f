#include "runtimes/dotnet/remote/port.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/clock.h"
#include "common/intern.h"
#include "common/listener.h"
#include "common/text.h"
#include "common/thread.h"
#include "runtimes/dotnet/remote/websocket.h"

#define FLAG "--listen-runtime"
#define MAX_CALLERS 32
#define MAX_WARNINGS 16
#define SERVING_MILLISECONDS 20

struct caller {
	struct port *port;
	int fd; /* -1 if the slot is free. For a WebSocket, the end that has the plain bytes. */
	uint64_t deadline; /* for its greeting */
	uint8_t greeting[IPC_GREETING_SIZE];
	size_t greeting_size;
	bool is_ours; /* it is of the runtime that we serve */

	/* A WebSocket has a thread, which sets `error` and then `is_done`. */
	int web_fd; /* or -1 */
	int relay_fd;
	pthread_t thread;
	struct error *error;
	_Atomic bool is_done;
};

struct port {
	struct client client;
	struct port_options options;
	struct websocket_library *websocket; /* NULL for the other kinds */
	int listener;
	const char *socket_path; /* to remove, or NULL */
	struct caller callers[MAX_CALLERS];
	uint64_t identity; /* 0 until a runtime has connected */
	struct intern_table warnings;
	struct error *fault;
	int allowed_interruptions;
	struct error *(*background)(void *context);
	void *background_context;
};

static bool is_websocket(const char *address)
{
	return text_starts_with(address, "ws://");
}

/* False for a socket's path. */
static bool find_host_and_port(const char *address, char out[static LISTENER_ADDRESS_SIZE])
{
	out[0] = '\0';
	sscanf(address, "%*[a-z]://%299[^/]", out);
	if (out[0] == ':')
		memmove(out, out + 1, strlen(out));
	return strstr(address, "://");
}

struct error *port_check_address(const char *address)
{
	char place[LISTENER_ADDRESS_SIZE];

	if (!find_host_and_port(address, place) && *address &&
	    strlen(address) < sizeof((struct sockaddr_un){}.sun_path))
		return NULL;
	if (is_websocket(address) || text_starts_with(address, "tcp://"))
		return listener_check_address(FLAG, place);
	return error_create(FLAG
			    " takes ws://HOST:PORT/PATH, tcp://HOST:PORT or a socket's path of "
			    "up to 107 bytes, not '%s'",
			    address);
}

static struct error *listen_on_path(struct port *port, const char *path)
{
	struct sockaddr_un place = { .sun_family = AF_UNIX };

	snprintf(place.sun_path, sizeof(place.sun_path), "%s", path);
	port->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (bind(port->listener, (struct sockaddr *)&place, sizeof(place)) != 0)
		return errno == EADDRINUSE
			       ? error_create("cannot listen on %s, which exists; remove it if an "
					      "earlier run left it, or give another path",
					      path)
			       : error_from_errno(errno, "cannot listen on %s", path);
	port->socket_path = path;
	cleanup_free char *whole_path = realpath(path, NULL);

	if (!whole_path || listen(port->listener, MAX_CALLERS) != 0)
		return error_from_errno(errno, "cannot listen on %s", path);
	log_warning(port->options.logger, "waiting for a runtime with DOTNET_DiagnosticPorts=%s",
		    whole_path);
	return NULL;
}

static struct error *start_listening(struct port *port)
{
	const char *address = port->options.address;
	char place[LISTENER_ADDRESS_SIZE];
	char bound[LISTENER_ADDRESS_SIZE];

	if (!find_host_and_port(address, place))
		return listen_on_path(port, address);
	if (is_websocket(address))
		TRY(websocket_library_load(&port->websocket));
	TRY(listener_open(FLAG, place, &port->listener, bound));
	log_warning(
		port->options.logger, "waiting for a runtime with DOTNET_DiagnosticPorts=%s%s%s",
		port->websocket ? "ws://" : "", bound,
		port->websocket ? strchr(address + strlen("ws://"), '/') ?: "/diagnostics" : "");
	return NULL;
}

static void warn_once(struct port *port, const char *cause)
{
	size_t count = port->warnings.values.count;

	if (count < MAX_WARNINGS && intern_string(&port->warnings, cause) == count)
		log_warning(port->options.logger, "refused a connection: %s", cause);
}

static void *run_websocket(void *argument)
{
	struct caller *caller = argument;
	const struct port *port = caller->port;

	caller->error =
		websocket_accept(port->websocket, caller->web_fd, port->options.origins,
				 CLIENT_ANSWER_SECONDS)
			?: websocket_relay(port->websocket, caller->web_fd, caller->relay_fd);
	caller->is_done = true;
	shutdown(caller->web_fd, SHUT_RDWR);
	shutdown(caller->relay_fd, SHUT_RDWR);
	return NULL;
}

static void start_websocket(struct caller *caller)
{
	int ends[2] = { -1, -1 };

	caller->web_fd = take_fd(&caller->fd);
	socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
	caller->fd = ends[0];
	caller->relay_fd = ends[1];
	if (caller->fd >= 0 && !thread_start(&caller->thread, "mixprof-web", run_websocket, caller))
		return;
	close_pointer(&caller->web_fd);
	close_pointer(&caller->relay_fd);
	close_pointer(&caller->fd);
}

/* Returns whether the thread had a cause of its own to end. */
static bool end_websocket(struct caller *caller)
{
	struct port *port = caller->port;
	bool has_ended = caller->is_done;

	if (caller->web_fd < 0)
		return false;
	shutdown(caller->web_fd, SHUT_RDWR);
	shutdown(caller->relay_fd, SHUT_RDWR);
	pthread_join(caller->thread, NULL);
	close_pointer(&caller->web_fd);
	close_pointer(&caller->relay_fd);

	OWNED(error) error = take(caller->error);

	if (!error || !has_ended)
		return false;
	if (!caller->is_ours)
		warn_once(port, error->message);
	else if (!port->fault)
		port->fault = take(error);
	return true;
}

static void refuse(struct caller *caller, const char *cause)
{
	if (!end_websocket(caller) && cause)
		warn_once(caller->port, cause);
	close_pointer(&caller->fd);
}

/* Another runtime is left waiting, since it would call again at once. */
static void read_greeting(struct caller *caller)
{
	struct port *port = caller->port;
	ssize_t size = client_read(caller->fd, caller->greeting + caller->greeting_size,
				   IPC_GREETING_SIZE - caller->greeting_size, 0);
	uint64_t identity;

	if (size < 0 && clock_now() > caller->deadline)
		refuse(caller, "it sent no greeting in 5 seconds");
	if (size == 0)
		refuse(caller, caller->greeting_size ? "it is no .NET runtime" : NULL);
	if (size <= 0 || (caller->greeting_size += size) < IPC_GREETING_SIZE)
		return;
	if (!ipc_read_greeting(caller->greeting, &identity)) {
		refuse(caller, "it is no .NET runtime");
		return;
	}
	port->identity = port->identity ?: identity;
	caller->is_ours = identity == port->identity;
	if (!caller->is_ours)
		warn_once(port, "it is of a second runtime, and only the first is served");
}

static void serve_caller(struct caller *caller)
{
	if (caller->fd >= 0 && caller->greeting_size < IPC_GREETING_SIZE)
		read_greeting(caller);
	else if (caller->is_done)
		end_websocket(caller);
	/* A runtime says nothing between its greeting and a command, so it has hung up. */
	if (caller->fd >= 0 && caller->greeting_size == IPC_GREETING_SIZE && !caller->is_ours &&
	    poll(&(struct pollfd){ caller->fd, POLLIN }, 1, 0) > 0)
		refuse(caller, NULL);
}

void port_serve(struct port *port)
{
	for (struct caller *caller = port->callers; caller < port->callers + MAX_CALLERS;
	     caller++) {
		if (caller->fd < 0 && caller->web_fd < 0) {
			*caller =
				(struct caller){ port,
						 accept4(port->listener, NULL, NULL, SOCK_CLOEXEC),
						 clock_now() + CLIENT_ANSWER_SECONDS * SECOND,
						 .web_fd = -1, .relay_fd = -1 };
			if (caller->fd >= 0 && port->websocket)
				start_websocket(caller);
		}
		serve_caller(caller);
	}
}

/* NULL if none came in a short wait. */
static struct caller *await_runtime(struct port *port)
{
	port_serve(port);
	for (struct caller *caller = port->callers; caller < port->callers + MAX_CALLERS;
	     caller++) {
		if (caller->is_ours && caller->fd >= 0)
			return caller;
	}
	poll(NULL, 0, SERVING_MILLISECONDS);
	return NULL;
}

static struct error *while_waiting(struct client *client)
{
	struct port *port = container_of(client, struct port, client);

	if (port->options.interruptions() > port->allowed_interruptions)
		return error_create("the wait for it was interrupted");
	return port->background ? port->background(port->background_context) : NULL;
}

void port_begin_last_step(struct port *port)
{
	port->allowed_interruptions = min_u64(port->options.interruptions(), 1);
}

void port_set_background(struct port *port, struct error *(*work)(void *context), void *context)
{
	port->background = work;
	port->background_context = context;
}

static struct error *take_connection(struct client *client, int *fd)
{
	struct port *port = container_of(client, struct port, client);
	uint64_t deadline = clock_now() + CLIENT_ANSWER_SECONDS * SECOND;
	struct caller *caller;

	while (!(caller = await_runtime(port))) {
		TRY(while_waiting(client));
		if (clock_now() > deadline)
			return error_create("it did not connect again in %d seconds",
					    CLIENT_ANSWER_SECONDS);
	}
	*fd = take_fd(&caller->fd);
	return NULL;
}

struct error *port_create(const struct port_options *options, struct port **out)
{
	OWNED(port) port = calloc(1, sizeof(*port));

	TRY_ALLOC(port);
	port->client = (struct client){ take_connection, while_waiting };
	port->allowed_interruptions = 1;
	port->options = *options;
	port->listener = -1;
	for (size_t i = 0; i < MAX_CALLERS; i++)
		port->callers[i] = (struct caller){ port, -1, .web_fd = -1, .relay_fd = -1 };
	TRY(start_listening(port));
	while (!await_runtime(port)) {
		if (options->interruptions())
			return error_create("no runtime connected to %s", options->address);
	}
	*out = take(port);
	return NULL;
}

void port_destroy(struct port *port)
{
	if (!port)
		return;
	close_pointer(&port->listener);
	for (size_t i = 0; i < MAX_CALLERS; i++)
		refuse(&port->callers[i], NULL);
	if (port->socket_path)
		unlink(port->socket_path);
	intern_table_deinit(&port->warnings);
	error_destroy(port->fault);
	free(port->websocket);
	free(port);
}

struct client *port_client(struct port *port)
{
	return &port->client;
}

const char *port_fault(struct port *port)
{
	for (size_t i = 0; i < MAX_CALLERS; i++) {
		if (port->callers[i].is_ours && port->callers[i].is_done)
			end_websocket(&port->callers[i]);
	}
	return port->fault ? port->fault->message : NULL;
}
