/* HotSpot's code cache: a few heaps of blobs, each a compiled method or some stubs. */
#pragma once

#include "runtimes/jvm/layout.h"
#include "runtimes/reader/walker.h"

#define MAX_CODE_HEAPS 4

struct code_heaps {
	struct code_heap {
		uint64_t start;
		uint64_t end;
		uint64_t segment_map;
	} items[MAX_CODE_HEAPS]; /* by address */
	uint32_t count;
	uint32_t segment_shift;
};

struct blob {
	uint64_t address;
	uint64_t check; /* the one that the walker works out */
	uint64_t name;  /* the address of a string */
	uint64_t code_start;
	uint32_t code_size;
	uint32_t frame_size;
	uint32_t frame_complete; /* an offset in the code, or past its end */

	/* The rest is for a compiled method. */
	uint64_t method;
	const char *tier; /* NULL for the wrapper of a native method */
	uint64_t verified_entry;
	uint64_t osr_entry;
	uint64_t stubs; /* they follow the method's own code */
	struct extent pc_descs;
	uint64_t scopes;
	uint64_t metadata;
};

/* False if they make no sense. */
bool code_heaps_read(struct code_heaps *heaps, const struct hotspot_layout *layout,
		     struct memory *memory);
/* The address of the blob that holds `address`, or 0. */
uint64_t code_heaps_find(const struct code_heaps *heaps, const struct hotspot_layout *layout,
			 struct memory *memory, uint64_t address);
/* False if the blob has been freed, or its method unloaded. */
bool blob_read(struct blob *blob, const struct hotspot_layout *layout, struct memory *memory,
	       uint64_t address);

/*
 * Has a walker put the blob of WALKER_PC in the register `blob`, and its check in WALKER_CHECK. It
 * takes the parameters from `first_parameter` on, one more than there are heaps.
 */
void code_heaps_append_search(struct walker *walker, const struct code_heaps *heaps,
			      const struct hotspot_layout *layout, uint32_t first_parameter,
			      uint8_t blob, uint32_t if_none);
