/* Blocks of stubs fill up over time, and say nothing of where each starts. */
#pragma once

#include "bpf/abi/unwind_rule.h"
#include "runtimes/dotnet/tables/process.h"

/* The rule that the instructions around an address imply, or NONE. False if they are unreadable. */
bool clr_stub_rule(struct memory *memory, uint64_t address, struct unwind_rule *rule);
/* For an address in none of the runtime's ranges, where write barriers and some other stubs are. */
bool clr_is_loose_stub(struct clr_process *clr, uint64_t address, uint64_t time);
