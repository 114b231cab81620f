/*
 * The inlined calls and lines at a place in a compiled method. HotSpot records them only for calls
 * and safepoints, so any other instruction gets those of the next one that it leads to.
 */
#pragma once

#include "runtimes/jvm/blobs.h"
#include "runtimes/reader/reader.h"

/* `offset` is in the blob's code. For a caller it is that of the call's last byte. */
bool scopes_describe(const struct blob *blob, const struct hotspot_layout *layout,
		     struct memory *memory, uint32_t offset, struct frame_names *names);
