/* Gets a heap snapshot from a process or a file, and makes a profile of one. */
#pragma once

#include "common/log.h"
#include "profile/build/profile.h"
#include "profile/heap/paths.h"
#include "runtimes/dotnet/remote/port.h"

/* Deinit the graph after a failure too. */

/* Says beforehand that the process will pause. `buffer_size` is for .NET's own listing. */
struct error *heap_take(int pid, uint64_t buffer_size, const struct logger *logger,
			struct heap_graph *graph);
/* From a runtime that connects, once it has run for `delay` or the user has interrupted that. */
struct error *heap_take_remote(const struct port_options *options, uint64_t delay,
			       uint64_t buffer_size, struct heap_graph *graph);
/* `number` counts the file's snapshots from 1. With 0 it is the last. */
struct error *heap_read(const char *path, uint32_t number, const struct logger *logger,
			struct heap_graph *graph);

/* Each path becomes a stack of types, with the bytes and the objects at its end. */
struct error *heap_fill_profile(const struct heap_graph *graph, const heap_path_vector *paths,
				struct profile *profile);
