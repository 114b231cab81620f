/*
 * Discovers each offset of a running Mono from the process's own code and data, and then checks it
 * against something known, such as System.Object.
 */
#pragma once

#include "common/error.h"
#include "runtimes/mono/attach/layout.h"

/* Finds the globals of the Mono whose ELF header is at `base`. ENOENT if that is no Mono. */
struct error *mono_layout_find_globals(struct mono_layout *layout, struct memory *memory,
				       uint64_t base);
/* Finds the rest. This fails until Mono has started, and may if its tables change meanwhile. */
struct error *mono_layout_find_fields(struct mono_layout *layout, struct memory *memory);
