/*
 * Gathers the heap snapshots among a .NET process's events: CoreCLR's, which MonoVM also sends from
 * .NET 8 on, and those of Mono's own provider.
 */
#pragma once

#include "formats/nettrace/nettrace.h"
#include "formats/reader.h"
#include "profile/heap/builder.h"

struct clr_heap;

/* `choice` is borrowed. */
struct error *clr_heap_create(struct heap_choice *choice, struct clr_heap **out);
void clr_heap_destroy(struct clr_heap *heap);
DEFINE_OWNED(clr_heap)

/* Takes the bytes of a trace, in pieces of any size. After damage it ignores the rest. */
struct error *clr_heap_feed(struct clr_heap *heap, const void *bytes, size_t size);
/* Whether a snapshot has come to its end. */
bool clr_heap_has_ended(const struct clr_heap *heap);
/*
 * Leaves the graph empty if the chosen snapshot is not there. `other_names` is for the types that
 * the trace does not name, and may be NULL.
 */
struct error *clr_heap_finish(struct clr_heap *heap, const struct heap_type_namer *other_names,
			      struct heap_graph *graph);

/* The nettrace reader's read_heap(). */
struct error *nettrace_read_heap(struct reader_input *input, struct heap_choice *choice,
				 struct heap_graph *graph);
