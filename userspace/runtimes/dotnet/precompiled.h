/*
 * Announces a process's ReadyToRun methods. The runtime tells of them ahead of the stream, so each
 * waits for the mapping of its assembly, which would otherwise replace it and which leads to its
 * size. A zeroed set is empty.
 */
#pragma once

#include "common/vector.h"
#include "runtimes/adapter.h"

struct assembly;
struct waiting_method;

struct precompiled {
	VECTOR(struct assembly) assemblies;
	VECTOR(struct waiting_method) waiting;
};

void precompiled_deinit(struct precompiled *set);

struct error *precompiled_map(struct precompiled *set, struct runtime_process *process,
			      const struct mapping_info *mapping);
/* Takes a code load, whose size may be 0. Its assembly was mapped by `mapped_by`. */
struct error *precompiled_add(struct precompiled *set, struct runtime_process *process,
			      const struct event *load, uint64_t mapped_by);
/* Announces the precompiled P/Invoke stubs of all assemblies, as a rundown leaves them out. */
struct error *precompiled_add_platform_calls(struct precompiled *set,
					     struct runtime_process *process);
/* Closes the files that were read, and stops waiting for mappings that should have come. */
struct error *precompiled_rest(struct precompiled *set, struct runtime_process *process);
