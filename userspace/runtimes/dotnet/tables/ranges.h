/* Finds what lies at an address, in the tables that the runtime's own stack walks use. */
#pragma once

#include "runtimes/dotnet/tables/process.h"
#include "runtimes/dotnet/tables/structures.h"

enum clr_code_kind {
	CLR_CODE_NONE,    /* no range of the runtime's has the address */
	CLR_CODE_DAMAGED, /* or freed, if the range is collectible */
	CLR_CODE_STUB,
	CLR_CODE_JIT,
	CLR_CODE_READY_TO_RUN,
};

struct clr_code {
	enum clr_code_kind kind;
	bool is_permanent;
	/* The rest is for methods. A precompiled funclet is a piece of its own. */
	uint64_t start;
	uint64_t size;
	uint64_t entry;  /* the start of the method's body */
	uint64_t header; /* of JIT code */
	uint64_t method;
	uint64_t debug_info; /* its address, or 0 */
};

struct clr_code clr_find_code(struct clr_process *clr, uint64_t address);
/* For code that no map lists any more. Nothing about it has been checked. */
struct clr_code clr_jit_code_at(struct clr_process *clr, uint64_t start);
