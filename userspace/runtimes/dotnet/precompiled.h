/*
 * Announces a process's ReadyToRun methods. Their events can arrive before the stream shows
 * their assembly's mapping. Each waits for it, since a later mapping would erase the method, and
 * the file holds its size. A set that is zeroed but for `process` is empty.
 */
#pragma once

#include "common/vector.h"
#include "runtimes/runtime_process.h"

struct assembly;
struct waiting_method;

struct precompiled {
	struct runtime_process *process;
	size_t memory;         /* an estimate of the bytes that it holds */
	size_t searched_count; /* of the assemblies, for P/Invoke stubs */
	VECTOR(struct assembly) assemblies;
	VECTOR(struct waiting_method) waiting;
};

void precompiled_deinit(struct precompiled *set);

struct error *precompiled_map(struct precompiled *set, const struct mapping_info *mapping);
/* Takes a code load, whose size may be 0. Its assembly was mapped by `mapped_by`. */
struct error *precompiled_add(struct precompiled *set, const struct event *load,
			      uint64_t mapped_by);
/* Announces precompiled P/Invoke stubs, which a rundown leaves out, as far as there is room. */
struct error *precompiled_add_platform_calls(struct precompiled *set);
/* Closes the files that were read, and stops waiting for mappings that should have come. */
struct error *precompiled_rest(struct precompiled *set);
