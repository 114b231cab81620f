/*
 * The machine code of a .NET process. Events do not hold it, and the stream runs late, so the
 * process may be gone when the unwinder needs it. With write-xor-execute on it lies in a memfd,
 * which outlives the process for as long as we hold it. A zeroed heap is empty.
 */
#pragma once

#include "common/range_map.h"
#include "common/vector.h"
#include "symbolizer/code.h"

struct heap_region {
	uint64_t start;
	uint64_t end;
	uint64_t bias; /* an address plus this is its offset in the memfd */
};

struct code_heap {
	VECTOR(struct heap_region) regions;
	struct range_map methods; /* all that has ever held one */
	uint8_t *bytes;
};

void code_heap_deinit(struct code_heap *heap);
/* Notes a mapping of the memfd. False if memory ran out. */
bool code_heap_map(struct code_heap *heap, const struct mapping_info *mapping);
/* A method's bytes, valid until the next call, or NULL. `fd` is the memfd. */
const void *code_heap_read(struct code_heap *heap, int fd, const struct code_info *code);
/* A size of 0 is unknown. False if memory ran out. */
bool code_heap_note_method(struct code_heap *heap, uint64_t start, uint64_t size);
/* The first stretch of a region, from `*start` on, that never held a method. False if none. */
bool code_heap_find_stubs(const struct code_heap *heap, const struct heap_region *region,
			  uint64_t *start, uint64_t *end);
