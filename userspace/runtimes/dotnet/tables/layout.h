/*
 * Where CoreCLR keeps what differs between its builds. From .NET 9 on, a build lists some of these
 * offsets in its data descriptor. The rest are known by major version.
 */
#pragma once

#include "runtimes/reader/image.h"
#include "target/memory.h"

#define CLR_MARKER "g_dacTable"

struct clr_layout {
	uint32_t version;
	uint32_t method_size; /* of a plain MethodDesc; the fields of its subclasses follow */
	uint32_t module_allocator;
	uint32_t module_file;
	uint32_t module_flags;
	uint32_t module_ready_to_run;
	uint32_t module_dynamic_metadata;
	uint32_t image_loaded_layout;
	uint32_t ready_to_run_entry_points;
	uint32_t allocator_serial;
	/* .NET 8 keeps the versions of all methods in one hash table, in the application domain. */
	uint32_t domain_slot;
	uint32_t domain_versions;
};

/* The error says why this build cannot be read. */
struct target_error *clr_layout_find(const struct runtime_image *image, struct memory *memory,
				     struct clr_layout *layout);
