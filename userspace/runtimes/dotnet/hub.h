/*
 * Owns the links of one recording, and the port to which launched runtimes connect as they start.
 * Those do not wait for us, so that none is stuck if we die. A thread answers them at once, which
 * is usually before their first managed instruction and always before the stream has heard of them.
 *
 * One thread calls these functions.
 */
#pragma once

#include "runtimes/dotnet/link.h"

#define HUB_MAX_LINKS 256

struct hub;

/* `recording` is borrowed. What the links have received is charged to its allowance. */
struct error *hub_create(const struct runtimes_options *recording, struct hub **out);
void hub_destroy(struct hub *hub);

/* Opens the port, which any user who can reach `path` may connect to. */
struct error *hub_listen(struct hub *hub, const char *path);

/* The link to a process that has connected to the port since `time`, or NULL. */
struct link *hub_claim(struct hub *hub, int pid, uint64_t time);
/* The same if there is one, and otherwise a new link. Closes `options.folder`. */
struct error *hub_attach(struct hub *hub, struct link_options options, uint64_t time,
			 struct link **out);
/* Gives back a link from one of the two above. */
void hub_release(struct hub *hub, struct link *link);

/* Frees the links that nobody needs. */
void hub_sweep(struct hub *hub);
/* The earliest of the links' horizons. */
uint64_t hub_horizon(struct hub *hub);
