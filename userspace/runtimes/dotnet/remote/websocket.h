/*
 * The server's side of a WebSocket (RFC 6455) that carries a stream of bytes, by way of wslay and
 * Nettle. Each call blocks, so a connection needs a thread.
 */
#pragma once

#include "common/error.h"

#define WEBSOCKET_MAX_FRAME_MEGABYTES 64

struct websocket_library;

/* Release it with free(). */
struct error *websocket_library_load(struct websocket_library **out);

/*
 * Reads a request and answers it. A page must come from this machine, or from one of `origins`,
 * which is NULL or ends in NULL. A program that is no browser sends no origin, and is let in.
 */
struct error *websocket_accept(const struct websocket_library *library, int fd,
			       const char *const *origins, int seconds);
/* Copies between the messages on `fd` and the bytes on `plain_fd`, until either side closes. */
struct error *websocket_relay(const struct websocket_library *library, int fd, int plain_fd);
