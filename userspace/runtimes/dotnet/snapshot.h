/* Asks a running .NET process for its heap, which makes it collect and stop until that is listed.
 */
#pragma once

#include "profile/heap/graph.h"
#include "target/target.h"

/*
 * The runtime keeps the listing in a buffer of its own of up to `buffer_size` bytes, and drops what
 * does not fit. If we die, it ends the session at its next write.
 */
struct error *dotnet_take_snapshot(struct target *target, uint64_t buffer_size,
				   struct heap_graph *graph);
