/* Runs a walker in user space, over the native frames that were unwound from a stack copy. */
#pragma once

#include "runtimes/reader/reader.h"
#include "stream/event.h"

typedef VECTOR(struct managed_frame) managed_frame_vector;

/* Appends to `frames`. False if the walker failed before the last native frame. */
bool walk_stack_copy(const struct walker *walker, const struct sample *sample,
		     struct memory *memory, managed_frame_vector *frames);
/* The same for a walker that needs nothing of a sample. */
bool walk_memory(const struct walker *walker, struct memory *memory, managed_frame_vector *frames);
