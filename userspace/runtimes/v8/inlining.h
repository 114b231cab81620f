/* Finds the calls that an address in optimised code stands for. */
#pragma once

#include "runtimes/v8/code.h"
#include "runtimes/v8/functions.h"

/* `names` starts empty. If the code's tables cannot be read, it gets only the outermost function.
 */
void v8_add_inlined_frames(struct v8_functions *functions, const struct v8_heap *heap,
			   const struct v8_code *code, uint64_t address,
			   const struct v8_function *outermost, struct frame_names *names);
