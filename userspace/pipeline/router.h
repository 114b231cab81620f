/*
 * Splits a live stream by process among shards, each a whole chain of stages, and joins what they
 * pass on. While one thread keeps up, the caller's runs them all. Otherwise each has its own.
 *
 * A process stays in the shard of its parent, which alone knows what it inherits. An event about
 * the kernel, a cgroup, a gap or a round waits for every thread, and then goes to every shard. So
 * after a round, the caller may use the shards and the next sink. A stage must pass on that very
 * event, and no copy, for the next sink to get it only once.
 *
 * The next sink is called by one thread at a time. Between two rounds it gets each process's events
 * in order, but not those of different processes.
 */
#pragma once

#include "stream/sink.h"

struct router;

/* `next` is borrowed. With `always_uses_threads`, the shards get threads whatever the load. */
struct error *router_create(uint32_t shard_count, bool always_uses_threads, struct sink *next,
			    struct router **out);
/* Comes before the shards are destroyed. */
void router_destroy(struct router *router);
DEFINE_OWNED(router)

/* Takes the stream. It begins and finishes the shards too. */
struct sink *router_sink(struct router *router);
/* What follows the shard's last stage. */
struct sink *router_exit(struct router *router, uint32_t shard);
/* `first` is the shard's first stage, and is borrowed. */
void router_connect(struct router *router, uint32_t shard, struct sink *first);

uint32_t router_shard_of(const struct router *router, int pid);
/* For a process of which no event has come yet. */
void router_assign(struct router *router, int pid, uint32_t shard);
