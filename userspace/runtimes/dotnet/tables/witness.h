/*
 * Dynamic methods and collectible assemblies can be freed, and their addresses reused, before the
 * stream comes to their samples. So the kernel notes a check for each such method on the stack,
 * with its start as the anchor. It also keeps what names a dynamic method, and its first
 * instructions.
 */
#pragma once

#include "runtimes/dotnet/tables/ranges.h"
#include "runtimes/reader/walker.h"

#define CLR_KEPT_CODE_SIZE (WALKER_KEPT_BLOCK - sizeof(uint64_t))

void clr_write_walker(const struct clr_process *clr, struct walker *walker);
/* What the walker would emit for this code now. */
uint64_t clr_code_check(struct clr_process *clr, const struct clr_code *code);
