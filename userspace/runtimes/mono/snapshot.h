/* Asks the hook in a running Mono for its heap, which makes it collect and stop until that is sent.
 */
#pragma once

#include "profile/heap/graph.h"
#include "target/target.h"

/* If we die or stall, the hook gives up and lets the program run. */
struct error *mono_take_snapshot(struct target *target, struct heap_graph *graph);
