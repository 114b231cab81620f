/* The flags with which record and heap wait for a runtime to connect. */
#pragma once

#include "cli/flags.h"
#include "runtimes/dotnet/remote/port.h"

#define MAX_ALLOWED_ORIGINS 16

struct listening {
	const char *address; /* NULL unless it listens */
	const char *origins[MAX_ALLOWED_ORIGINS + 1];
};

struct error *listening_parse_address(const struct flag_use *use);
struct error *listening_parse_origin(const struct flag_use *use);
struct error *listening_check(const struct listening *listening);
/* From here on, signals only ask for a stop. */
struct port_options listening_start(const struct listening *listening);

/* Two rows, for settings of `type` that have a member `listening`. */
#define LISTENING_FLAGS(type)                                                                      \
	{ "--listen-runtime ADDRESS",                                                              \
	  "wait for a .NET runtime to connect, from a browser or a phone:\n"                       \
	  "ws://127.0.0.1:PORT/diagnostics, tcp://HOST:PORT or a socket",                          \
	  listening_parse_address, FLAG_FIELD(type, listening.address) },                          \
	{                                                                                          \
		"--allow-origin URL", "also accept pages from there; may be repeated",             \
			listening_parse_origin, FLAG_FIELD(type, listening.origins)                \
	}
