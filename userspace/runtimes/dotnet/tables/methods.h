/* Names a MethodDesc, in the words that the runtime's own events would give it. */
#pragma once

#include "runtimes/dotnet/tables/modules.h"

struct clr_method {
	uint64_t address;
	bool is_permanent; /* neither it nor any type in its name is ever unloaded */
	/* clr_method_name() sets these. A dynamic method has no module. */
	uint64_t module;
	uint32_t row;
};

/* Replaces the text in `name`. False unless the runtime's tables and the metadata agree. */
bool clr_method_name(struct clr_process *clr, struct clr_method *method, struct buffer *name);
/* The tier of a named method's JIT code that starts at `start`, or NULL. */
const char *clr_method_tier(struct clr_process *clr, const struct clr_method *method,
			    uint64_t start);
