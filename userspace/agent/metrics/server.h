/* Answers GET /metrics on a thread of its own. No client can hold up another, or the agent. */
#pragma once

#include "agent/metrics/metrics.h"
#include "common/error.h"

struct metrics_server;

/* `address` is HOST:PORT, [IPV6]:PORT, :PORT for every interface, or PORT for loopback. */
/* `metrics` is borrowed. */
struct error *metrics_server_create(const char *address, struct metrics *metrics,
				    struct metrics_server **out);
void metrics_server_destroy(struct metrics_server *server);
DEFINE_OWNED(metrics_server)

/* With the port that the kernel chose, if 0 was asked for. */
const char *metrics_server_url(const struct metrics_server *server);
