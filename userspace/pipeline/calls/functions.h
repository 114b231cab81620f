/* Finds the functions of a file whose calls are allocations, frees or throws. */
#pragma once

#include "bpf/abi/probe.h"
#include "symbolizer/elf/file.h"

#define MAX_PROBED_FUNCTIONS 32

struct probed_function {
	uint64_t offset; /* in the file */
	enum probe_action action;
	bool is_exported;
};

struct probed_functions {
	struct probed_function items[MAX_PROBED_FUNCTIONS]; /* each at an offset of its own */
	size_t count;
};

/* `debug` may be NULL. */
void probed_functions_find(struct probed_functions *out, const struct elf_file *file,
			   const struct elf_file *debug);

/* Whether the function is one of those that the native hook stands in for. */
static inline bool probe_is_native(enum probe_action action)
{
	return action != PROBE_HOOK && action != PROBE_HOOK_MEMORY && action != PROBE_JAVA_BUFFER &&
	       action != PROBE_JAVA_OBJECT;
}

/* What its samples are of, where the probe can tell no more: "malloc". Else the empty string. */
const char *probe_type_name(enum probe_action action);
