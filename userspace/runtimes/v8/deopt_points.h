/*
 * In Node 24, Maglev's code has no source positions. But each of its calls and checks can
 * deoptimise, and for that it lists the interpreter's frames that it stands for.
 */
#pragma once

#include "runtimes/v8/code.h"

struct v8_deopt_frames {
	struct v8_deopt_frame {
		uint32_t literal; /* the index of its function */
		int32_t bytecode_offset;
	} items[MAX_MANAGED_INLINES]; /* outermost first */
	uint32_t count;
};

/*
 * Exact for an address within a call. Elsewhere it gives the frames that the nearest points on both
 * sides have in common, so an inlined call may show as its caller.
 */
bool v8_deopt_frames_at(const struct v8_heap *heap, const struct v8_code *code, uint64_t address,
			struct v8_deopt_frames *out);
