/*
 * Dynamic methods and collectible assemblies can be freed, and their addresses reused, before the
 * stream comes to their samples. So the kernel notes a check for each such method on the stack.
 */
#pragma once

#include "runtimes/dotnet/tables/ranges.h"
#include "runtimes/reader/walker.h"

void clr_write_walker(const struct clr_process *clr, struct walker *walker);
/* What the walker would emit for this code now. */
uint64_t clr_code_check(struct clr_process *clr, const struct clr_code *code);
