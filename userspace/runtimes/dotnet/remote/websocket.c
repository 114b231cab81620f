#include "runtimes/dotnet/remote/websocket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <nettle/base64.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <poll.h>
#include <sys/socket.h>
#include <wslay/wslay.h>

#include "common/clock.h"
#include "common/dynamic_library.h"
#include "common/text.h"
#include "runtimes/dotnet/client.h"

#define MAX_REQUEST_SIZE 16384
#define MAX_FIELD_SIZE 256
#define KEY_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

struct websocket_library {
	typeof(wslay_frame_context_init) *context_init;
	typeof(wslay_frame_context_free) *context_free;
	typeof(wslay_frame_recv) *recv;
	typeof(wslay_frame_send) *send;
	const struct nettle_hash *sha1;
	typeof(nettle_base64_encode_raw) *encode_raw;
};

struct error *websocket_library_load(struct websocket_library **out)
{
	cleanup_free struct websocket_library *library = calloc(1, sizeof(*library));

	TRY_ALLOC(library);
	const struct dynamic_symbol wslay[] = {
		DYNAMIC_SYMBOL(library, "wslay_frame_", context_init),
		DYNAMIC_SYMBOL(library, "wslay_frame_", context_free),
		DYNAMIC_SYMBOL(library, "wslay_frame_", recv),
		DYNAMIC_SYMBOL(library, "wslay_frame_", send),
		{},
	};
	const struct dynamic_symbol nettle[] = {
		DYNAMIC_SYMBOL(library, "nettle_", sha1),
		DYNAMIC_SYMBOL(library, "nettle_base64_", encode_raw),
		{},
	};

	TRY(dynamic_library_load("libwslay.so.1", "libwslay1", wslay));
	TRY(dynamic_library_load("libnettle.so.8", "libnettle8", nettle));
	*out = take(library);
	return NULL;
}

static bool send_all(int fd, const void *data, size_t size)
{
	return send(fd, data, size, MSG_NOSIGNAL) == (ssize_t)size;
}

/* A client sends nothing after its request until it has the answer. */
static struct error *read_request(int fd, char request[static MAX_REQUEST_SIZE], int seconds)
{
	uint64_t deadline = clock_now() + seconds * SECOND;

	request[0] = '\0';
	for (size_t size = 0; !strstr(request, "\r\n\r\n"); request[size] = '\0') {
		uint64_t left = deadline - min_u64(deadline, clock_now());
		ssize_t count = client_read(fd, request + size, MAX_REQUEST_SIZE - 1 - size,
					    (int)(left / MILLISECOND));

		if (count < 0)
			return error_create("it sent no request in %d seconds", seconds);
		size += count;
		if (!count || strncmp(request, "GET ", min_u64(size, strlen("GET "))) != 0)
			return error_create("it sent no WebSocket request");
	}
	return NULL;
}

/* `line_start` is such as "\nOrigin:". Empty if the field is absent. */
static const char *find_field(const char *request, const char *line_start,
			      char value[static MAX_FIELD_SIZE])
{
	const char *line = strcasestr(request, line_start);

	value[0] = '\0';
	if (line)
		sscanf(line + strlen(line_start), " %255[^\r\n]", value);
	return value;
}

static bool is_local(const char *origin)
{
	char host[MAX_FIELD_SIZE];
	struct in_addr address;

	if (sscanf(origin, "%*[a-z]://[%255[^]]", host) == 1)
		return strcmp(host, "::1") == 0;
	if (sscanf(origin, "%*[a-z]://%255[^:]", host) != 1)
		return false;
	return strcmp(host, "localhost") == 0 || text_ends_with(host, ".localhost") ||
	       (inet_pton(AF_INET, host, &address) &&
		ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

static struct error *check_origin(const char *origin, const char *const *origins)
{
	for (; origins && *origins; origins++) {
		if (strcasecmp(origin, *origins) == 0)
			return NULL;
	}
	return !*origin || is_local(origin)
		       ? NULL
		       : error_create("its page is from %s; let it in with --allow-origin", origin);
}

struct error *websocket_accept(const struct websocket_library *library, int fd,
			       const char *const *origins, int seconds)
{
	static const char refusal[] = "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n";
	char accepted[BASE64_ENCODE_RAW_LENGTH(SHA1_DIGEST_SIZE) + 1] = "";
	uint8_t digest[SHA1_DIGEST_SIZE];
	char request[MAX_REQUEST_SIZE];
	char field[MAX_FIELD_SIZE];
	struct sha1_ctx hash;

	TRY(read_request(fd, request, seconds));
	struct error *error = check_origin(find_field(request, "\nOrigin:", field), origins);

	if (!error && !*find_field(request, "\nSec-WebSocket-Key:", field))
		error = error_create("it sent no WebSocket request");
	if (error) {
		send_all(fd, refusal, strlen(refusal));
		return error;
	}
	library->sha1->init(&hash);
	library->sha1->update(&hash, strlen(field), (const uint8_t *)field);
	library->sha1->update(&hash, strlen(KEY_SUFFIX), (const uint8_t *)KEY_SUFFIX);
	library->sha1->digest(&hash, sizeof(digest), digest);
	library->encode_raw(accepted, sizeof(digest), digest);
	send_all(fd, request,
		 snprintf(request, sizeof(request),
			  "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n"
			  "Connection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n",
			  accepted));
	return NULL;
}

struct relay {
	const struct websocket_library *library;
	wslay_frame_context_ptr frames;
	int fd;
	int plain_fd;
	bool is_closed;
};

static ssize_t send_bytes(const uint8_t *data, size_t size, int flags, void *relay)
{
	return send(((struct relay *)relay)->fd, data, size,
		    MSG_NOSIGNAL | (flags & WSLAY_MSG_MORE ? MSG_MORE : 0));
}

static ssize_t receive_bytes(uint8_t *data, size_t size, int flags, void *context)
{
	struct relay *relay = context;
	ssize_t count = recv(relay->fd, data, size, MSG_DONTWAIT);

	(void)flags;
	relay->is_closed |= count == 0 || (count < 0 && errno != EAGAIN);
	return count;
}

static void send_frame(struct relay *relay, uint8_t opcode, const uint8_t *data, size_t size)
{
	struct wslay_frame_iocb frame = { .fin = true,
					  .opcode = opcode,
					  .payload_length = size,
					  .data = data,
					  .data_length = size };

	relay->is_closed |= relay->library->send(relay->frames, &frame) != (ssize_t)size;
}

/* wslay gives each frame in pieces, as they arrive. */
static struct error *receive_frames(struct relay *relay)
{
	struct wslay_frame_iocb frame;
	ssize_t size = 0;

	while (!relay->is_closed && (size = relay->library->recv(relay->frames, &frame)) >= 0) {
		if (frame.payload_length > WEBSOCKET_MAX_FRAME_MEGABYTES << 20)
			return error_create("it sent a WebSocket frame of over %d MiB",
					    WEBSOCKET_MAX_FRAME_MEGABYTES);
		if (!frame.mask || frame.rsv || frame.opcode == WSLAY_TEXT_FRAME)
			break;
		if (frame.opcode == WSLAY_PING)
			send_frame(relay, WSLAY_PONG, frame.data, size);
		else if (frame.opcode == WSLAY_CONNECTION_CLOSE)
			relay->is_closed = true;
		else if (!wslay_is_ctrl_frame(frame.opcode))
			relay->is_closed = !send_all(relay->plain_fd, frame.data, size);
	}
	return relay->is_closed || size == WSLAY_ERR_WANT_READ
		       ? NULL
		       : error_create("it sent something other than binary WebSocket frames");
}

static struct error *copy_both_ways(struct relay *relay)
{
	struct pollfd polled[] = { { relay->fd, POLLIN }, { relay->plain_fd, POLLIN } };
	uint8_t command[4096];

	while (!relay->is_closed && poll(polled, ARRAY_SIZE(polled), -1) > 0) {
		if (polled[0].revents)
			TRY(receive_frames(relay));
		if (!polled[1].revents)
			continue;
		ssize_t size = read(relay->plain_fd, command, sizeof(command));

		if (size <= 0)
			break;
		send_frame(relay, WSLAY_BINARY_FRAME, command, size);
	}
	return NULL;
}

struct error *websocket_relay(const struct websocket_library *library, int fd, int plain_fd)
{
	struct relay relay = { library, .fd = fd, .plain_fd = plain_fd };

	TRY_ALLOC(!library->context_init(
		&relay.frames, &(struct wslay_frame_callbacks){ send_bytes, receive_bytes },
		&relay));
	struct error *error = copy_both_ways(&relay);

	send_frame(&relay, WSLAY_CONNECTION_CLOSE, NULL, 0);
	library->context_free(relay.frames);
	return error;
}
