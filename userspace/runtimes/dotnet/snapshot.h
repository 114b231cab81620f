/* Takes a heap snapshot of a .NET runtime, which pauses it. */
#pragma once

#include "profile/heap/builder.h"
#include "runtimes/dotnet/client.h"
#include "target/target.h"

/* The runtime may use `buffer_size` bytes for its listing. Errors speak of it as "it". */

struct error *dotnet_take_snapshot_over(struct client *client, uint64_t buffer_size,
					struct heap_graph *graph);
/* NativeAOT's types have only addresses, which `aot_types` names. It is NULL for CoreCLR. */
struct error *dotnet_take_snapshot(struct target *target, uint64_t buffer_size,
				   const struct heap_type_namer *aot_types,
				   struct heap_graph *graph);
