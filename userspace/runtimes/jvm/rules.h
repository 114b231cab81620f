/* How to unwind each kind of code in HotSpot's code cache. */
#pragma once

#include "runtimes/jvm/blobs.h"
#include "runtimes/reader/code.h"

/* Each takes code whose `start` and `size` are set, and gives it its rules or its `frame`. */

void add_method_rules(const struct blob *blob, struct memory *memory, struct runtime_code *code);
void add_stub_rules(const struct blob *blob, const char *name, const struct hotspot_layout *layout,
		    struct memory *memory, struct runtime_code *code);
/* False if it cannot be read. */
bool add_interpreter_rules(const struct hotspot_layout *layout, struct memory *memory,
			   struct runtime_code *code);
