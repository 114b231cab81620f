/* Decodes the tables that lead from an offset in V8's code to a place in the source. */
#pragma once

#include "common/cursor.h"
#include "runtimes/v8/layout.h"

struct v8_position {
	uint32_t offset;  /* in the script, or UINT32_MAX */
	int32_t inlining; /* which inlined call it is in, or -1 */
};

#define V8_UNKNOWN_POSITION ((struct v8_position){ UINT32_MAX, -1 })

struct v8_position v8_position_unpack(uint64_t bits);
/* The position of the last entry at or before `offset` in a table of source positions. */
struct v8_position v8_position_at(const struct v8_layout *layout, struct cursor table,
				  int64_t offset);

/* How long each bytecode is, with operands that are 1, 2 and 4 times as wide as usual. */
struct v8_bytecode_sizes {
	uint8_t bytes[3][UINT8_MAX + 1];
};

/* The offset of the bytecode that baseline code runs at `offset`. -1 is the function's entry. */
bool v8_baseline_bytecode(const struct v8_bytecode_sizes *sizes, struct cursor table,
			  struct cursor bytecode, uint64_t offset, int64_t *out);
