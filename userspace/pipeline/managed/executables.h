/*
 * Gives the kernel a walker for all of one user's processes of one executable. So a new process has
 * its frames from its first sample on, even if it is gone before user space hears of it.
 */
#pragma once

#include "pipeline/managed/process.h"
#include "sampler/bpf/walker_store.h"
#include "stream/event.h"

#define MAX_KNOWN_EXECUTABLES 16

struct known_executable {
	uint32_t key;
	uint32_t serial;
	uint64_t last_use;
	struct stat file; /* of the runtime's image */
	/* The rest is as in the process that it was learned from. */
	struct function_table *functions;
	uint64_t address;
	struct walker walker;
	_Alignas(uint64_t) char state[];
};

struct known_executables {
	struct known_executable *items[MAX_KNOWN_EXECUTABLES];
};

void known_executables_deinit(struct known_executables *executables, struct walker_store *store);
/* Learns from a sample that the process's own walker took, if its reader allows that. */
struct error *known_executables_add(struct known_executables *executables,
				    struct walker_store *store, struct managed_process *process,
				    const struct event *event);
/* The one whose walker took the sample, if the process has the same runtime loaded. Else NULL. */
const struct known_executable *known_executables_find(struct known_executables *executables,
						      const struct event *event);
