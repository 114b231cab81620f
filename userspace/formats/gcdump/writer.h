#pragma once

#include "profile/heap/graph.h"

/* Leaves it to the caller to look at ferror(). A shortfall becomes a root that is named for it. */
struct error *gcdump_write(const struct heap_graph *graph, FILE *out);
