/*
 * The diagnostic port for a .NET runtime that connects to us: from a browser, a phone or another
 * container. It serves the first runtime that greets it. A caller that is refused gets one warning
 * for each cause, and ends nothing. One thread calls these functions.
 */
#pragma once

#include "common/log.h"
#include "runtimes/dotnet/client.h"

/* All pointers are borrowed. */
struct port_options {
	const struct logger *logger;
	const char *address; /* "ws://HOST:PORT/PATH", "tcp://HOST:PORT" or a socket's path */
	const char *const *origins; /* as for websocket_accept() */
	int (*interruptions)(void); /* how many there have been */
};

struct port;

struct error *port_check_address(const char *address);

/* Says what to set in the runtime, and waits for it to connect. */
struct error *port_create(const struct port_options *options, struct port **out);
void port_destroy(struct port *port);
DEFINE_OWNED(port)

struct client *port_client(struct port *port);
/* Takes the calls that have come. Call it several times a second. */
void port_serve(struct port *port);
/* The first interruption only ends the caller's own loop. After this, the next ends any wait. */
void port_begin_last_step(struct port *port);
/* Sets what to do in the client's waits, or nothing if `work` is NULL. Its error ends the wait. */
void port_set_background(struct port *port, struct error *(*work)(void *context), void *context);
/* Why a connection of the runtime was dropped after its greeting, or NULL. */
const char *port_fault(struct port *port);
