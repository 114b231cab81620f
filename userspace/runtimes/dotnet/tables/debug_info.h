/* What the JIT and the ReadyToRun compiler record of where each piece of code came from. */
#pragma once

#include "runtimes/dotnet/tables/ranges.h"

#define IL_UNKNOWN ((uint32_t)-1)
#define IL_PROLOGUE ((uint32_t)-2)
#define IL_FIRST_SPECIAL ((uint32_t)-3) /* the epilogue */

/* The code from `offset` on, up to the next. */
struct code_origin {
	uint32_t offset;
	uint32_t il_offset;
	uint32_t call; /* an index among the inlined calls */
};

/* The first is the method itself. */
struct inlined_call {
	uint64_t method;
	uint32_t caller;
	uint32_t il_offset; /* of the call, in the caller */
};

struct debug_info {
	VECTOR(struct code_origin) origins;
	VECTOR(struct inlined_call) calls; /* empty unless DOTNET_RichDebugInfo was set */
};

/* `info` starts zeroed. Call debug_info_deinit() also after a failure. */
bool debug_info_read(struct clr_process *clr, const struct clr_code *code, struct debug_info *info);
void debug_info_deinit(struct debug_info *info);
/* Whether JIT code may be replaced on the stack, and whether it has a record of inlined calls. */
bool clr_code_has_patchpoints(struct clr_process *clr, const struct clr_code *code);
bool clr_code_records_inlining(struct clr_process *clr, const struct clr_code *code);
